"""The other tests would show nothing if a process loaded the wrong build."""

from pathlib import Path

import pytest
from builds import OLD, RELEASE, TODAY


@pytest.mark.parametrize("language", ["c", "python"])
@pytest.mark.parametrize("build", [OLD, TODAY])
def test_a_driver_runs_the_build_that_was_asked_for(connect, old_store, build, language):
    pid = connect(build, language, old_store).driver.process.pid
    mappings = Path(f"/proc/{pid}/maps").read_text().splitlines()
    paths = {Path(line.split(maxsplit=5)[-1]) for line in mappings}
    [library] = (it for it in paths if it.name in ("libqueue.so.0", "_native.abi3.so"))
    assert library.is_relative_to(RELEASE.resolve()) == (build is OLD)
