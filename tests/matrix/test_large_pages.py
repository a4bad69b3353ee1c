"""The stores that 0.1.0 made on a kernel with 16 KiB pages."""

import sys

import large_pages
import pytest
from builds import OLD, TODAY
from stores import assert_sound


@pytest.mark.parametrize("chore", ["enqueue ballast", "compact"])
def test_a_store_that_the_release_got_stuck_works_again(tmp_path, chore):
    store, preload = tmp_path / "store", large_pages.preload(tmp_path)
    stuck = OLD.execute(store, "env", preload, sys.executable, large_pages.__file__, store)
    assert "MDB_PAGE_FULL" in stuck.stderr and large_pages.page_bytes(store) == 16384
    assert "MDB_PAGE_FULL" in OLD.try_lq(store, "table", "scan", "t").stderr

    TODAY.lq(store, *chore.split(), stdin="x" * (3 << 20))
    assert large_pages.page_bytes(store) == 4096
    assert_sound(store, 1)
    OLD.lq(store, "enqueue", "ballast", stdin="x" * (3 << 20))
    assert len(OLD.json(store, "table", "scan", "t")) == 41
