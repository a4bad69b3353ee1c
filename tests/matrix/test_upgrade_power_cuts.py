"""Every disk that a power cut could leave, at each point of the calls that `lq upgrade` makes.

Until a file is synced it may hold anything that it has held since its last sync, or half of a
write. Until the directory is synced, so may its list of names.
"""

import codecs
import itertools
import re
import shutil
from pathlib import Path

from builds import OLD, TODAY
from stores import assert_refused_as_too_new, assert_sound, format_of, frozen_store

TRACED = "openat,write,writev,pwrite64,ftruncate,fsync,fdatasync,?rename,renameat2,?unlink,unlinkat"
# They hold nothing that lasts, and a reboot makes the index count for nothing.
CACHES = {"index", "libqueue.lock"}


class Disk:
    def __init__(self, store):
        self.store = store
        names = [it.name for it in store.iterdir() if it.name not in CACHES]
        # Each is a list of what it has been since its last sync.
        self.directory = [{name: [(store / name).read_bytes()] for name in names}]

    def take(self, call, name, arguments):
        names = self.directory[-1]
        if call in ("fsync", "fdatasync"):
            del (names[name] if name else self.directory)[:-1]
        elif call == "openat":
            if name not in names and "O_CREAT" in arguments:
                self.directory.append(names | {name: [b""]})
        elif call.startswith("rename"):
            new_name = Path(re.findall(r'"(.*?)"', arguments)[1]).name
            self.directory.append(names | {new_name: names[name]})
            del self.directory[-1][name]
        elif call == "ftruncate":
            names[name].append(names[name][-1][: int(arguments.split()[-1])])
        else:
            assert call == "pwrite64" and arguments.endswith(", 0"), f"{call} is not modelled"
            written = codecs.escape_decode(re.search(r'"(.*)"', arguments)[1])[0]
            names[name] += [written[: len(written) // 2], written]

    def after_power_cuts(self):
        for names in self.directory:
            for contents in itertools.product(*names.values()):
                yield tuple(zip(names, contents, strict=True))


def changes_by_an_upgrade(store, trace):
    TODAY.succeed(store, "strace", "-ys100", f"-e{TRACED}", "-o", trace, TODAY.program, "upgrade")
    for call, arguments in re.findall(r"^(\w+)\((.*)\) += \d", trace.read_text(), re.MULTILINE):
        path = re.search(rf'{re.escape(str(store))}/?([^>"]*)', arguments)
        if path and path[1] not in CACHES:
            yield call, path[1], arguments


def test_a_power_cut_leaves_a_whole_store_of_one_format_or_the_other(tmp_path):
    store = frozen_store("store", tmp_path)
    expected, disk = OLD.export(store), Disk(store)
    states = set(disk.after_power_cuts())
    for change in changes_by_an_upgrade(store, tmp_path / "trace"):
        disk.take(*change)
        states.update(disk.after_power_cuts())
    confirmed, formats = set(disk.after_power_cuts()), set()
    assert len(states) >= 5

    for state in states:
        shutil.rmtree(store)
        store.mkdir()
        for name, content in state:
            (store / name).write_bytes(content)
        formats.add(store_format := format_of(store))
        if store_format == 1:
            assert state not in confirmed and OLD.export(store) == expected
        else:
            assert_refused_as_too_new(OLD.try_lq(store, "ls"))
        TODAY.lq(store, "upgrade")
        assert TODAY.export(store) == expected
        assert_sound(store, 2)
    assert formats == {1, 2}
