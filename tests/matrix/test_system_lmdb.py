"""A Rust program outside this repository links the system's LMDB, if pkg-config knows of one."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
from builds import PROGRAMS
from commands import output
from servers import PATIENCE, ROOT, STAGE
from stores import assert_sound, digests

KNOWN, UNKNOWN = "0.9.24", "0.9.90"
# Under target/, so that a second run need not compile everything again.
PROJECT = STAGE.parent.resolve() / "system-lmdb"
MANIFEST = f"""
workspace = {{}}
package = {{ name = "round-trip", edition = "2024" }}
bin = [{{ name = "round-trip", path = "{PROGRAMS.resolve()}/round_trip.rs" }}]
dependencies.libqueue = {{ path = "{ROOT.resolve()}", default-features = false }}
profile.dev = {{ debug = false, incremental = false }}
"""


def cargo(*words):
    env = os.environ | {"PKG_CONFIG_PATH": str(PROJECT / KNOWN)}
    env.pop("LIBLMDB_NO_PKG_CONFIG", None)
    command = [env.get("CARGO", "cargo"), *words, "--quiet", "--manifest-path"]
    # Cargo looks for .cargo/config.toml from its working directory up, and must not find ours.
    return output(*command, PROJECT / "Cargo.toml", cwd="/", env=env)


def bundled_source():
    metadata = json.loads(cargo("metadata", "--format-version=1", "--filter-platform=host-tuple"))
    [crate] = (it for it in metadata["packages"] if it["name"] == "lmdb-rkv-sys")
    return Path(crate["manifest_path"]).with_name("lmdb") / "libraries/liblmdb"


def build_lmdb(source, version):
    """A shared library that differs from the bundled LMDB only in the version that it reports."""
    folder = shutil.copytree(source, PROJECT / version, dirs_exist_ok=True)
    header = (folder / "lmdb.h").read_text()
    for part, number in zip(["MAJOR", "MINOR", "PATCH"], version.split("."), strict=True):
        header, count = re.subn(rf"(#define MDB_VERSION_{part})\s+\d+", rf"\1 {number}", header)
        assert count == 1
    (folder / "lmdb.h").write_text(header)
    output("cc", "-w", "-shared", "-fPIC", "mdb.c", "midl.c", "-o", "liblmdb.so", cwd=folder)
    (folder / "liblmdb.pc").write_text(
        f"Name: liblmdb\nDescription: LMDB\nVersion: {version}\nLibs: -L{folder} -llmdb\n"
    )


@pytest.fixture(scope="module")
def round_trip():
    PROJECT.mkdir(exist_ok=True)
    (PROJECT / "Cargo.toml").write_text(MANIFEST)
    shutil.copy(ROOT / "Cargo.lock", PROJECT)
    source = bundled_source()
    for version in [KNOWN, UNKNOWN]:
        build_lmdb(source, version)
    cargo("build", "--target-dir", PROJECT / "target")
    program = PROJECT / "target/debug/round-trip"
    assert "[liblmdb.so]" in output("readelf", "--dynamic", program)

    def round_trip(version, store):
        env = os.environ | {"LD_LIBRARY_PATH": str(PROJECT / version)}
        return output(program, store, env=env, timeout=PATIENCE)

    return round_trip


def test_an_lmdb_whose_pages_we_know_works(round_trip, old_store, tmp_path):
    for store, store_format in [(old_store, 1), (tmp_path / "new", 2)]:
        assert round_trip(KNOWN, store) == "there and back\n"
        assert_sound(store, store_format)


def test_another_lmdb_is_refused_with_the_remedy_and_creates_no_store(round_trip, tmp_path):
    answer = round_trip(UNKNOWN, tmp_path / "store")
    assert re.match(r"version: .*\bLMDB\b.*LIBLMDB_NO_PKG_CONFIG", answer), answer
    assert not (tmp_path / "store").exists()


def test_another_lmdb_leaves_a_store_untouched(round_trip, old_store):
    before = digests(old_store)
    assert round_trip(UNKNOWN, old_store).startswith("version: ")
    assert digests(old_store) == before
