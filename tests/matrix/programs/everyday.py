"""Uses what Python's versions have moved or changed, and dies once at the step that it is told."""

import datetime
import json
import logging
import os
import random
import sqlite3
import sys
import tarfile
import warnings
import zipfile
from pathlib import Path

import libqueue


@libqueue.activity
def checkpoint(number, *found):
    with open("effects", "a") as effects:
        print(number, *found, file=effects)
    if os.environ.get("DIES_AT") == str(number):
        os.kill(os.getpid(), 9)


warnings.filterwarnings("ignore")
logging.basicConfig(filename="log", format="%(message)s")
folder = Path("out")
folder.mkdir()
(folder / "a.json").write_text(json.dumps([random.Random(1).randrange(9)]))
paths = sorted(folder.glob("*.json"))
checkpoint(1, paths, folder.exists(), paths[0].is_file(), paths[0].stat().st_size)

try:
    Path("absent").read_text()
except FileNotFoundError as error:
    logging.warning("%s", error)
database = sqlite3.connect("a.db")
database.execute("CREATE TABLE t (n)")
database.execute("INSERT INTO t VALUES (1)")
archive, tar = zipfile.ZipFile("a.zip", "w"), tarfile.open("a.tar.gz", "w:gz")  # noqa: SIM115
archive.write(paths[0])
tar.add(paths[0])
checkpoint(2, datetime.date.today().year > 2000, paths[0].resolve().name)

database.commit()
archive.writestr("b", "c")
tar.add("log")
archive.close()
tar.close()
with tarfile.open("a.tar.gz") as tar, zipfile.ZipFile("a.zip") as archive:
    names = tar.getnames(), archive.namelist(), archive.testzip()
checkpoint(3, names, database.execute("SELECT * FROM t").fetchall(), Path("log").read_text())
sys.exit(0)
