"""The fixture that pytest finds by itself wherever libqueue is installed."""

from collections.abc import Iterator

import pytest

from . import testing


@pytest.fixture
def libqueue_store() -> Iterator[testing.Store]:
    """A temporary store whose clock the test owns. See `libqueue.testing.store`."""
    with testing.store() as store:
        yield store
