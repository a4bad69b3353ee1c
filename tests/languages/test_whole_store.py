"""The calls on a store as a whole, in every language."""

from commands import output
from servers import ROOT
from test_behaviours import raises


def test_an_older_store_is_upgraded_by_its_only_handle(start, language, tmp_path):
    (old := tmp_path / "old").mkdir()
    output("tar", "-xf", ROOT / "tests/releases/0.1.0/store.tar.xz", "-C", old)
    store, other = (start(language).open(f"{old}/store") for _ in range(2))
    queues = store.queues()
    with raises("conflict"):
        store.upgrade()
    other.driver.kill()
    store.upgrade()
    assert (old / "store/libqueue.format").read_text() == "libqueue store, format 2\n"
    assert store.queues() == queues != []
