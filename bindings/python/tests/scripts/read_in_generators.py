import bz2
import codecs
import gzip
import lzma
import os
from pathlib import Path


def lines_of(opener, path, mode, **options):
    with opener(path, mode, **options) as f:
        yield f.readline()
        yield from f


data = gzip.open("logs/old.log.gz").read()
Path("a.bz2").write_bytes(bz2.compress(data))
Path("a.xz").write_bytes(lzma.compress(data))
sources = [
    lines_of(gzip.open, "logs/old.log.gz", "rt", encoding="utf-8"),
    lines_of(bz2.open, Path("a.bz2"), "rb"),
    lines_of(lzma.open, "a.xz", "rt"),
    lines_of(codecs.open, "sales.csv", "r", encoding="latin-1"),
]
for number, lines in enumerate(zip(*sources, strict=False)):
    if number % 15 == 0:
        os.mkdir(f"batch-{number}")
    print(*lines)
