"""The languages side by side, on one store."""

import hashlib
import json
import subprocess

from conftest import LANGUAGES
from servers import LQ, PATIENCE, eventually

EVERY_BYTE = bytes(range(256))
# One, two, three and four bytes a character; a combining accent; and the last character there is.
TEXT = "a é 日本 😀 e\u0301 \U0010ffff"


def lq(location, *words, stdin=b""):
    command = [LQ, "--store", location, *words]
    return subprocess.check_output(command, input=stdin, timeout=PATIENCE)


def test_every_byte_value_passes_through_each_language_and_the_shell(start, location):
    lq(location, "enqueue", "relay", stdin=EVERY_BYTE)
    for language in LANGUAGES:
        txn = start(language).open().begin()
        message = txn.dequeue("relay")
        assert message.body == EVERY_BYTE, language
        txn.enqueue("relay", message.body)
        txn.commit()
    lq(location, "work", "relay", "--to", "done", "--until-empty", "--", "cat")
    assert lq(location, "dequeue", "done") == EVERY_BYTE


def test_text_written_in_one_language_is_intact_in_all(store, start, location):
    store.enqueue(TEXT, f"{TEXT}\0", tags={TEXT: TEXT})
    for language in LANGUAGES:
        reader = start(language).open()
        [message] = reader.peek(TEXT, match={TEXT: TEXT}).messages
        assert (reader.queues(), message.queue, message.tags) == ([TEXT], TEXT, {TEXT: TEXT})
        assert message.body == f"{TEXT}\0".encode()
    shown = json.loads(lq(location, "dequeue", TEXT, "--json"))
    assert (shown["body"], shown["tags"]) == (f"{TEXT}\0", {TEXT: TEXT})


def test_text_written_in_the_shell_is_intact(store, location):
    lq(location, "enqueue", TEXT, "--tag", f"{TEXT}={TEXT}", stdin=TEXT.encode())
    message = store.begin().dequeue(TEXT)
    assert (message.body, message.tags) == (TEXT.encode(), {TEXT: TEXT})


def test_the_example_worker_gives_each_job_one_result_though_it_is_killed(start, language):
    store = start("c").open(sync=False)
    jobs = {"empty": b"", TEXT: EVERY_BYTE * 1000} | {str(n): b"%d" % n for n in range(20)}
    for name, body in jobs.items():
        store.enqueue("jobs", body, tags={"name": name})
    first = start(language, "worker")
    eventually(lambda: store.stats("results").ready > 0)
    first.kill()
    start(language, "worker")
    eventually(lambda: store.stats("jobs").committed == len(jobs))
    results = [(it.tags["name"], it.body.decode()) for it in store.peek("results").messages]
    expected = [(name, f"{hashlib.sha256(body).hexdigest()}  -\n") for name, body in jobs.items()]
    assert sorted(results) == sorted(expected)
