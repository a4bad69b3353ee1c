"""What `lq` prints for programs to read."""

import contextlib
import functools
import json
import re

from commands import output
from servers import LQ

from .flags import lq_flags
from .sample import generalised, sample_store

JSON_TYPES = {
    dict: "object",
    list: "array",
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    type(None): "null",
}


@contextlib.contextmanager
def lq_on_sample():
    with sample_store() as store:
        yield functools.partial(output, LQ, "--store", store)


def shape(value, path=""):
    """Each place in `value`, as jq would name it, with its type."""
    yield f"{path or '.'}: {JSON_TYPES[type(value)]}"
    if isinstance(value, dict):
        for key, item in value.items():
            yield from shape(item, f"{path}.{generalised(key)}")
    elif isinstance(value, list):
        for item in value:
            yield from shape(item, f"{path or '.'}[]")


def shapes(json_lines):
    return [place for line in json_lines.splitlines() for place in shape(json.loads(line))]


def json_keys():
    with lq_on_sample() as lq:
        receipt = next(filter(None, (it["receipt"] for it in json.loads(lq("claims", "--json")))))
        # The arguments to try with each command that needs some.
        examples = {
            "config": [["my-queue"], ["my-set"]],
            "peek": [["my-queue"]],
            "show": [[receipt]],
            "runs show": [["my-parent"], ["my-child"], ["my-command-0"]],
            "runs events": [["my-parent"], ["my-child"]],
            "runs config": [["default"]],
            "table scan": [["my-table"]],
            "dequeue": [["my-queue", "--all"]],
        }
        commands = re.findall(r"^lq (.+) --json$", "\n".join(lq_flags()), re.M)
        # A dequeue goes last, since it takes what the others show.
        for command in sorted(commands, key=lambda it: it == "dequeue"):
            for arguments in examples.get(command, [[]]):
                printed = lq(*command.split(), *arguments, "--json")
                assert "{" in printed, f"the sample store has nothing for `lq {command}` to show"
                yield from (f"lq {command} {place}" for place in shapes(printed))


def export_keys():
    with lq_on_sample() as lq:
        return shapes(lq("export"))


def metric_names():
    with lq_on_sample() as lq:
        text = lq("stats", "--prometheus")
    for name, kind in re.findall(r"^# TYPE (\S+) (\S+)", text, re.M):
        yield f"{name} is a {kind}"
    for name, labels in re.findall(r"^(\w+)\{(.*)\}", text, re.M):
        yield from (f"{name}{{{label}}}" for label in re.findall(r'(\w+)="', labels))


def setting_names():
    """Those that `lq config` both prints and takes, with their defaults."""
    with lq_on_sample() as lq:
        for setting in lq("config", "my-queue").splitlines():
            lq("config", "my-set", setting)
            name, value = setting.split("=")
            if both := re.fullmatch(r"default:(.+),workers:(.+)", value):
                value = both[1]
                yield f"{name}={both[2]} for workers"
            yield f"{name}={value}"
