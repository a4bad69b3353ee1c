import contextlib

import pytest
from servers import Server
from shell import Shell


@pytest.fixture
def sh(tmp_path):
    with Shell(tmp_path) as sh:
        yield sh


@pytest.fixture
def serve(tmp_path):
    """Starts a server on the shell's store."""
    with contextlib.ExitStack() as stack:
        yield lambda *flags, listen="tcp://127.0.0.1:0": stack.enter_context(
            Server(tmp_path, listen, *flags)
        )


@pytest.fixture
def server(serve):
    return serve("--no-auth", "--no-sync")
