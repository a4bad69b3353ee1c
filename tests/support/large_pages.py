"""A kernel with 16 KiB pages, and a load that LMDB cannot split such a page for (its ITS#9806)."""

import struct
import sys
from pathlib import Path

from commands import output


def preload(folder):
    """The word that makes `env` run a program as if on that kernel."""
    library = folder / "large_pages.so"
    output("cc", "-shared", "-fPIC", Path(__file__).with_suffix(".c"), "-o", library)
    return f"LD_PRELOAD={library}"


def page_bytes(store):
    with (store / "data.mdb").open("rb") as data:
        return struct.unpack_from("I", data.read(64), 40)[0]


def checkpoint(store):
    store.enqueue("ballast", bytes(3 << 20))


def load(store):
    with store.transaction() as txn:
        txn.table("t").update({b"a%02d" % number: b"" for number in range(24)})
        txn.table("t").update({b"b%02d" % (2 * number): bytes(938) for number in range(16)})
    checkpoint(store)
    with store.transaction() as txn:
        txn.table("t")[b"b11"] = bytes(990)
    checkpoint(store)


if __name__ == "__main__":
    import libqueue

    load(libqueue.open(sys.argv[1]))
