"""Merge plain and gzipped logs into one compressed JSON lines file, with a checksum."""

import enum
import gzip
import hashlib
import heapq
import json
import lzma
from datetime import datetime, timezone
from pathlib import Path
from zoneinfo import ZoneInfo


class Level(enum.IntEnum):
    INFO = 20
    WARNING = 30
    ERROR = 40


def read_lines(path):
    opener = gzip.open if path.suffix == ".gz" else open
    with opener(path, "rt") as f:
        yield from f


def parse(lines):
    for line in lines:
        day, clock, level, host, message = line.rstrip().split(" ", 4)
        when = datetime.fromisoformat(f"{day}T{clock}").replace(tzinfo=ZoneInfo("Europe/Zurich"))
        yield {
            "time": when.astimezone(timezone.utc),
            "level": Level[level],
            "host": host,
            "msg": message,
        }


sources = [parse(read_lines(p)) for p in sorted(Path("logs").iterdir())]
count = 0
with lzma.open("warnings.jsonl.xz", "wt") as out:
    for record in heapq.merge(*sources, key=lambda r: r["time"]):
        if record["level"] >= Level.WARNING:
            out.write(json.dumps(record, default=str) + "\n")
            count += 1

digest = hashlib.sha256(Path("warnings.jsonl.xz").read_bytes()).hexdigest()
Path("SHA256SUMS").write_text(f"{digest}  warnings.jsonl.xz\n")
print(count, "records")
