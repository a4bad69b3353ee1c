"""The C library's symbols and the header's macros."""

import re

from commands import output
from servers import STAGE


def c_names():
    yield from output("nm", "--dynamic", "--defined-only", "-j", STAGE / "lib/libqueue.so").split()
    macros = output("cc", "-dM", "-E", STAGE / "include/libqueue.h")
    yield from re.findall(r"^#define (LQ_.*\S)", macros, re.M)
