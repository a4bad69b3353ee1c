"""A small disk that the store itself has filled."""

import sys

import libqueue
import pytest


@pytest.mark.parametrize("size", [900, 20_000, 300_000, 3_000_000])
def test_draining_a_full_store_makes_room_again(sh, size):
    script = f"mount -t tmpfs -o size=32m small small; {sys.executable} {__file__} {size}"
    sh(f"mkdir small; unshare --map-root-user --mount sh -ec '{script}'", timeout=600)


def fits(store, queue, body):
    try:
        return bool(store.enqueue(queue, body))
    except libqueue.FullError:
        return False


def fill(store, body):
    return next(count for count in range(100_000) if not fits(store, "jobs", body))


def drain(store, count, body):
    """Consumes `count` messages and all that a producer, which keeps trying, adds meanwhile."""
    for tries in range(100_000):
        with store.transaction() as txn:
            if not txn.dequeue("jobs"):
                return
        if tries < count and tries % 4 == 0:
            fits(store, "jobs", body)


if __name__ == "__main__":
    store, body = libqueue.open("small/store", sync=False), bytes(int(sys.argv[1]))
    first = count = fill(store, body)
    for _ in range(3):
        drain(store, count, body)
        count = fill(store, body)
        assert count >= first * 0.7, f"{count} fit, and at first {first}"
