"""Makes the calls that ../drivers.py asks for, in Python."""

import dataclasses
import itertools
import select
import sys
from datetime import datetime

import libqueue

MESSAGE_FIELDS = ["id", "queue", "body", "tags", "priority", "attempt", "enqueued_at", "due_at"]
MESSAGE_FIELDS += ["group", "failures"]
handles, messages = [libqueue], {}


def decode(kind, digits):
    if kind in {"list", "map"}:
        items = [decode("text", item) for item in digits.split(".")[:-1]]
        return items if kind == "list" else dict(zip(items[::2], items[1::2], strict=True))
    return {
        "bytes": bytes,
        "text": bytes.decode,
        "flag": lambda data: data == b"1",
        "number": lambda data: float(data) if b"." in data else int(data),
        "message": lambda data: messages[data.decode()],
    }[kind](bytes.fromhex(digits))


def encode(value):
    match value:
        case dict():
            return "".join(f"{encode(item)}." for pair in value.items() for item in pair)
        case [libqueue.Failure(), *_]:
            return encode([field for failure in value for field in vars(failure).values()])
        case list() | tuple():
            return "".join(f"{encode(item)}." for item in value)
        case datetime():
            return encode(value.timestamp())
        case bool():
            return encode(int(value))
    return (value if isinstance(value, bytes) else str(value).encode()).hex()


def records(result):
    match result:
        case None:
            return []
        case list():
            return [record for item in result for record in records(item)]
        case (key, value):
            return [{"key": key, "value": value}]
        case libqueue.Message():
            messages[result.id] = result
            return [{name: getattr(result, name) for name in MESSAGE_FIELDS}]
        case libqueue.Page():
            return [*records(result.messages), {"next": result.next}]
        case libqueue.Store() | libqueue.Transaction() | libqueue.Watch():
            handles.append(result)
            return records(len(handles) - 1)
    return [vars(result) if dataclasses.is_dataclass(result) else {"result": result}]


VERBS = {
    "begin": lambda store: store.transaction(),
    "commit_and_report": lambda txn: txn.commit() or txn.duplicates,
    "is_readable": lambda watch: bool(select.select([watch], [], [], 0)[0]),
    "table_get": lambda txn, table, key: txn.table(table).get(key),
    "table_put": lambda txn, table, key, value: txn.table(table).update({key: value}),
    "table_delete": lambda txn, table, key: txn.table(table).__delitem__(key),
    "table_scan": lambda txn, table, limit=None, **options: list(
        itertools.islice(txn.table(table).scan(**options), limit)
    ),
}

for line in sys.stdin:
    number, verb, *words = line.split()
    words = [(name, decode(*value)) for name, *value in (word.split(":") for word in words)]
    arguments = [value for name, value in words if not name]
    options = {name: value for name, value in words if name}
    try:
        if verb in VERBS:
            result = VERBS[verb](handles[int(number)], *arguments, **options)
        else:
            result = getattr(handles[int(number)], verb)(*arguments, **options)
    except libqueue.Error as error:
        print("error", error.kind, flush=True)
        continue
    answer = [
        ",".join(f"{name}={encode(it)}" for name, it in record.items() if it is not None) + ","
        for record in records(result)
    ]
    print("ok", *answer, flush=True)
