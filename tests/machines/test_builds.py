"""Kernels with large pages, and machines with small words."""

import subprocess
import sys

import large_pages
from servers import ROOT


def test_a_store_made_on_large_pages_has_small_ones_and_takes_any_load(sh):
    sh(f"env {large_pages.preload(sh.folder)} {sys.executable} {large_pages.__file__} store")
    assert large_pages.page_bytes(sh.folder / "store") == 4096
    assert sh("lq check") == "ok: 1 queue, 2 messages and 41 table rows\n"


def test_a_32_bit_build_is_refused(tmp_path):
    pretend = ["--cfg", 'target_pointer_width="32"', "-Aexplicit_builtin_cfgs_in_flags"]
    flags = ["--edition=2024", "--crate-type=lib", "--emit=metadata", f"--out-dir={tmp_path}"]
    # The dependencies are missing too, which makes other errors.
    built = subprocess.run(["rustc", *pretend, *flags, ROOT / "src/lib.rs"], capture_output=True)
    assert b"error: libqueue needs a 64-bit target" in built.stderr
