"""What `make test` does about missing packages, on systems that are made of stand-in commands."""

import shutil
import subprocess

from servers import ROOT


def need(tmp_path, packages, stand_ins):
    for name in ("bash", "env", "grep"):
        (tmp_path / name).symlink_to(shutil.which(name))
    for name, script in stand_ins.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    command = [ROOT / "scripts/need", *packages]
    done = subprocess.run(command, env={"PATH": tmp_path}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stderr.splitlines()


def test_debian_gets_only_what_it_lacks_and_is_told_which(tmp_path):
    debian = {
        "dpkg-query": '[ "$4" = git ] && echo installed',
        "apt-get": 'echo "apt-get $*"',
        "sudo": 'exec "$@"',
    }
    said = need(tmp_path, ["git", "valgrind"], debian)
    assert said[0] == "Installing missing Debian packages: valgrind"
    assert said[-1] == "apt-get install -qq --no-install-recommends valgrind"


def test_another_system_is_given_their_names(tmp_path):
    [said] = need(tmp_path, ["git", "valgrind"], {})
    assert said.endswith("Debian packages: git valgrind")
