"""Making the stores that the tests start from, and looking at their files."""

import hashlib
import re

from builds import OLD, TODAY
from commands import output
from servers import ROOT

FROZEN = ROOT / "tests/releases/0.1.0"
LOG_BYTES = 2 << 20


def format_of(store):
    text = (store / "libqueue.format").read_text()
    return int(re.fullmatch(r"libqueue store, format (\d+)\n", text)[1])


def new_store(store, store_format):
    {1: OLD, 2: TODAY}[store_format].create(store)
    assert format_of(store) == store_format
    return store


def frozen_store(name, folder):
    """Unpacks a store that 0.1.0 wrote when it was released."""
    folder.mkdir(exist_ok=True)
    output("tar", "-xf", FROZEN / f"{name}.tar.xz", "-C", folder)
    return folder / "store"


def upgrade(store):
    assert format_of(store) == 1
    TODAY.lq(store, "upgrade")
    assert format_of(store) == 2


def digests(store):
    return {it.name: hashlib.sha256(it.read_bytes()).hexdigest() for it in store.iterdir()}


def assert_sound(store, store_format):
    """The store has this format, and each build that knows the format finds no fault in it."""
    assert format_of(store) == store_format
    for build in [OLD, TODAY] if store_format == 1 else [TODAY]:
        assert build.lq(store, "check").startswith("ok")


def assert_refused_as_too_new(ended):
    """This is how 0.1.0's `lq` words its error `version`."""
    assert ended.returncode == 1 and "has format 2" in ended.stderr, ended.stderr
