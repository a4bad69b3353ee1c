"""Makes calls in another process, through one language's own interface.

A program in drivers/ reads a request a line, makes the call as its language would, and answers with
a line. Every value travels as hex.

    request   HANDLE VERB NAME:TYPE:HEX...    An argument has no NAME; an option has one.
    answer    ok RECORD...  or  error KIND    A RECORD is NAME=HEX,... and omits what is absent.

A TYPE is text, bytes, number, flag, message (its id), list or map. The last two, and a message's
tags, are several HEX with a "." after each. So are its failures, four to each, and `copy_to`.
A plain result is a record of one field, `result`.
"""

import functools
import select
import subprocess
from types import SimpleNamespace

from servers import PATIENCE

TEXT_FIELDS = {"id", "queue", "receipt", "next", "group", "host", "rate", "overflow"}


class Failure(Exception):
    """The call raised an error, whose kind is this one's message."""


def encode(value):
    match value:
        case str():
            return f"text:{value.encode().hex()}"
        case bytes():
            return f"bytes:{value.hex()}"
        case bool():
            return f"flag:{str(int(value)).encode().hex()}"
        case int() | float():
            return f"number:{str(value).encode().hex()}"
        case SimpleNamespace():
            return f"message:{value.id.encode().hex()}"
        case list():
            return "list:" + "".join(f"{item.encode().hex()}." for item in value)
        case dict():
            return "map:" + "".join(f"{it.encode().hex()}." for row in value.items() for it in row)
    raise TypeError(value)


def decode(name, digits):
    if name in {"tags", "failures", "copy_to"}:
        words = [bytes.fromhex(word).decode() for word in digits.split(".")[:-1]]
        if name == "failures":
            rows = [words[at : at + 4] for at in range(0, len(words), 4)]
            return [Record(at=float(a), host=b, pid=int(c), cause=d) for a, b, c, d in rows]
        return dict(zip(words[::2], words[1::2], strict=True)) if name == "tags" else words
    value = bytes.fromhex(digits)
    if name in {"body", "key", "value", "result"}:
        return value
    return value.decode() if name in TEXT_FIELDS else float(value)


class Record(SimpleNamespace):
    due_at = lease_left = receipt = next = group = host = None


def parse(record):
    fields = (field.split("=") for field in record.split(",") if field)
    return Record(**{name: decode(name, digits) for name, digits in fields})


class Driver:
    def __init__(self, command, **options):
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, **options)

    def open(self, *location, **options):
        return self.call(0, "open", *location, **options)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def send(self, handle, verb, *arguments, **options):
        words = [("", value) for value in arguments] + list(options.items())
        words = [f"{name}:{encode(value)}" for name, value in words]
        print(handle, verb, *words, file=self.process.stdin, flush=True)

    def receive(self, verb):
        assert select.select([self.process.stdout], [], [], PATIENCE)[0], f"{verb} did not return"
        answer = self.process.stdout.readline().split()
        assert answer, f"the driver died in {verb}"
        if answer[0] == "error":
            raise Failure(answer[1])
        return self.shape(verb, [parse(record) for record in answer[1:]])

    def call(self, handle, verb, *arguments, **options):
        self.send(handle, verb, *arguments, **options)
        return self.receive(verb)

    def shape(self, verb, records):
        match verb, records:
            case (("open" | "begin" | "resume" | "watch"), [record]):
                return Handle(self, int(record.result))
            case (("enqueue" | "detach"), [record]):
                return record.result.decode()
            case (("move" | "purge" | "remove" | "oldest_age" | "is_readable"), [record]):
                return float(record.result)
            case "table_get", [record]:
                return record.result
            case (("queues" | "tables" | "commit_and_report"), _):
                return [record.result.decode() for record in records]
            case (("dequeue_many" | "join" | "messages" | "claims" | "table_scan"), _):
                return records
            case "peek", [*messages, page]:
                return Record(messages=messages, next=page.next)
            case _, []:
                return None
            case _, [record]:
                return record
        raise AssertionError(f"{verb} answered {records}")


class Handle:
    """A store, a transaction or a watch in a driver. Its methods are the verbs."""

    def __init__(self, driver, number):
        self.driver, self.number = driver, number

    def __getattr__(self, verb):
        return functools.partial(self.driver.call, self.number, verb)
