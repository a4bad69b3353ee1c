"""Ordinary scripts behave the same under `python -m libqueue run`, wherever they are killed.

Each script in `scripts/` runs in a folder with the sample files below, `$SITE` for `website.py`,
and `stdin.txt` as its input. Comments at its top can give its `# arguments:`, the exit `# status:`
that it ends with, or the words with which it is `# refused:`.

Those in `libraries/` are killed inside each activity as well, and say which of those leave the run
`# in doubt:`. They can use the installed package `acme`, which no rule knows. `# databases:` runs
one with each of these, and PostgreSQL's address is then in `$DSN`.
"""

import gzip
import json
import os
import re
import shlex
import shutil
import sqlite3
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from crashes import kill_after_each_step

SCRIPTS = Path(__file__).with_name("scripts")
LIBRARIES = Path(__file__).with_name("libraries")


@pytest.fixture(scope="session")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    regions, products = ["north", "south", "zürich"], ["bolt", "nut", "washer", "gear"]
    sales = [
        f"2024-0{n % 3 + 1}-{n % 9 + 10},{regions[n % 3]},{products[n % 4]},{n % 7 + 1},{n % 11}.5"
        for n in range(400)
    ]
    orders = [
        {"id": n, "customer": regions[n % 3], "items": products[: n % 4 + 1]} for n in range(6)
    ]
    log = "".join(
        f"2024-03-01 10:{n:02}:00 {['INFO', 'WARNING', 'ERROR'][n % 7 % 3]} 10.0.0.{n % 4} job "
        f"{n}\n"
        for n in range(40)
    )
    texts = {
        "sales.csv": "\n".join(["date,region,product,quantity,price", *sales, ""]),
        "orders.json": json.dumps(orders, indent=2),
        "settings.ini": "[report]\ntitle = Sales\nlimit = 2\n",
        "feed.xml": '<feed><item id="1">one</item><item id="2">two</item></feed>',
        "logs/app.log": log,
        "docs/readme.txt": "hello world\nhello again\n",
        "docs/copy.txt": "hello world\nhello again\n",
        "docs/Old Notes.md": "# Notes\nTODO: call back\n",
        "docs/cache/junk.tmp": "junk",
        "docs/deep/er/photo.JPG": "not really a photo",
        "stdin.txt": "yes\n3\n1\n2\n",
    }
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    (folder / "logs/old.log.gz").write_bytes(gzip.compress(log.encode()))
    with zipfile.ZipFile(folder / "bundle.zip", "w") as bundle:
        bundle.writestr("a.txt", "first")
        bundle.writestr("more/b.txt", "second")
    with closing(sqlite3.connect(folder / "shop.db")) as shop, shop:
        shop.execute("CREATE TABLE stock (product TEXT PRIMARY KEY, count INTEGER)")
        shop.executemany("INSERT INTO stock VALUES (?, ?)", zip(products, range(4), strict=True))
    for path in folder.rglob("*"):
        os.utime(path, (1_700_000_000, 1_700_000_000))
    return folder


def said_by(script):
    return dict(re.findall(r"^# ([\w ]+): (.*)$", script.read_text(), re.M))


def try_script(script, samples, folder, variables):
    shutil.copytree(samples, folder)
    shutil.copy(script, folder)
    shutil.copytree(SCRIPTS / "toolbox", folder / "toolbox")
    arguments, inside = (
        shlex.split(said_by(script).get("arguments", "")),
        script.parent == LIBRARIES,
    )
    variables["PYTHONPATH"] = str(LIBRARIES / "site-packages")
    return kill_after_each_step(
        folder, script.name, *arguments, plain=True, inside=inside, **variables
    )


CASES = [
    pytest.param(script, database, id=script.name + f"-{database}" * bool(database))
    for script in [*sorted(LIBRARIES.glob("*.py")), *sorted(SCRIPTS.glob("*.py"))]
    for database in said_by(script).get("databases", "").split() or [None]
]


@pytest.fixture(scope="module")
def trials(request, samples, tmp_path_factory):
    """Tries the selected scripts on all cores."""
    pool, futures = ThreadPoolExecutor(os.cpu_count()), {}
    for item in request.session.items:
        if item.path == request.path:
            script, database = case = tuple(item.callspec.params.values())
            variables = {}
            if database == "postgres":
                variables["DSN"] = request.getfixturevalue("new_database")()
            folder = tmp_path_factory.mktemp("script") / "work"
            futures[case] = pool.submit(try_script, script, samples, folder, variables)
    yield futures
    pool.shutdown(cancel_futures=True)


@pytest.mark.parametrize(("script", "database"), CASES)
def test_a_script_leaves_the_same_behind_wherever_it_is_killed(script, database, trials):
    said, found = said_by(script), trials[script, database].result()
    if "refused" in said:
        [line] = (n for n, it in enumerate(script.open(), 1) if it.endswith("# Here.\n"))
        words = re.escape(said["refused"])
        assert re.search(rf"\.py:{line} .*{words}.*@libqueue.activity", found.get("refused", "")), (
            found
        )
    else:
        assert "refused" not in found, found["refused"]
        assert found["status"] == int(said.get("status", 0)), found["stderr"]
        assert found["steps"] > 0
        assert found.get("in doubt", []) == said.get("in doubt", "").split()
