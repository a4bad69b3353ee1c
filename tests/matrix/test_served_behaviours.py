"""Each behaviour that 0.1.0 tested, with a client of one build and a server of the other."""

import pytest
import test_behaviours
from builds import OLD, TODAY
from stores import format_of, new_store

# That one compares source files, and uses no store.
globals().update(
    (name, test)
    for name, test in vars(test_behaviours).items()
    if name.startswith("test_") and name != "test_nothing_that_the_c_library_offers_is_left_out"
)

pytestmark = pytest.mark.parametrize(
    ("client", "language", "server", "store_format"),
    [
        (OLD, language, TODAY, store_format)
        for language in ["c", "python"]
        for store_format in [1, 2]
    ]
    + [(TODAY, language, OLD, 1) for language in ["c", "python", "lua", "tcl"]],
)


@pytest.fixture
def location(tmp_path, server, store_format):
    path = new_store(tmp_path / "store", store_format)
    with server.serve(path) as running:
        yield running.location
    assert format_of(path) == store_format


@pytest.fixture
def start(launch, client, location):
    return lambda language: launch(client, language, location)


@pytest.fixture
def store(start, language, location):
    return start(language).open(location, sync=False)
