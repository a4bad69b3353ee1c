"""Takes a step of each kind that came with version 2, and prints only after the last."""

import http.cookiejar
import os
import shutil
import sqlite3
import subprocess
import tarfile
import zipfile
from dataclasses import dataclass
from urllib.request import urlopen

import libqueue


@dataclass
class Account:
    number: int
    note: str = ""

    @libqueue.activity
    def close(self, reason):
        return reason


found = [Account(7).close(reason="moved"), len(http.cookiejar.CookieJar())]
found.append(urlopen("data:,hello").read())

database = sqlite3.connect("a.db")
database.row_factory = sqlite3.Row
database.execute("CREATE TABLE t (n PRIMARY KEY)")
database.executemany("INSERT INTO t VALUES (?)", [(1,), (2,)])
try:
    database.execute("INSERT INTO t VALUES (1)")
except sqlite3.IntegrityError as error:
    found.append(error.args)
database.commit()
found.append([row["n"] for row in database.execute("SELECT n FROM t")])
database.close()

os.mkdir("folder")
shutil.move("a.db", "folder")
shutil.copytree("folder", "copy")
with tarfile.open("a.tar", "w") as tar:
    tar.add("copy")
found.append(tarfile.open("a.tar").getnames())
with zipfile.ZipFile("a.zip", "w") as archive:
    archive.writestr("a", "b")
found.append(zipfile.ZipFile("a.zip").open("a").read())

child = subprocess.Popen(["/bin/echo", "hi"], stdout=subprocess.PIPE)
found += [child.stdout.readline(), child.wait()]
shutil.rmtree("copy")
print(*map(repr, found), sep="\n")
