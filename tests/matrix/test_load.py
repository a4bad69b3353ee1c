"""Both builds work one format 1 store at once, while each in turn compacts it and backs it up."""

from concurrent.futures import ThreadPoolExecutor

from builds import OLD, TODAY
from drivers import Failure
from servers import PATIENCE, eventually
from stores import LOG_BYTES, assert_sound

MOVES_EACH = 40
# A round's 160 messages, each written twice, fill the log five times.
BODY_BYTES = LOG_BYTES // 64


def produce(build, store, names):
    for at in range(0, len(names), 10):
        lines = "".join(f"{name:<{BODY_BYTES}}\n" for name in names[at : at + 10])
        build.lq(store, "enqueue", "in", "--lines", stdin=lines)


def move(handle):
    """Moves messages from `in` to `out`, and counts each in a row that all movers contend for."""
    moved = 0
    while moved < MOVES_EACH:
        txn = handle.begin()
        txn.enqueue("out", txn.dequeue("in", wait=PATIENCE).body)
        txn.table_put("counts", b"moved", b"%d" % (int(txn.table_get("counts", b"moved")) + 1))
        try:
            txn.commit()
            moved += 1
        except Failure as failure:
            assert str(failure) == "conflict"


def await_a_move(observer, moved_before):
    eventually(lambda: observer.stats("out").ready > moved_before)


def audit(store):
    """The names in `in` and in `out`, once they are known to agree with the count."""
    assert_sound(store, 1)
    messages = [line["message"] for line in OLD.export(store) if "message" in line]
    assert all(len(it["body"]) == BODY_BYTES for it in messages)
    waiting, moved = (
        [it["body"].rstrip() for it in messages if it["queue"] == queue] for queue in ["in", "out"]
    )
    assert len({*waiting, *moved}) == len(messages)
    assert int(TODAY.lq(store, "table", "get", "counts", "moved")) == len(moved)
    return waiting, moved


def test_every_message_is_moved_exactly_once(launch, connect, old_store, tmp_path):
    OLD.lq(old_store, "config", "in", "max_attempts=0")
    OLD.lq(old_store, "table", "put", "counts", "moved", "0")
    # Commits that sync and commits that do not write the log in different ways.
    movers = [
        launch(build, language, old_store).open(sync=language == "c")
        for build in [OLD, TODAY]
        for language in ["c", "python"]
    ]
    observer, sent = connect(TODAY, "c", old_store), []
    chores = [(build, chore) for chore in ["compact", "backup"] for build in [OLD, TODAY]]
    for build, chore in chores:
        names = [f"{build} {chore} {number}" for number in range(MOVES_EACH * len(movers))]
        backup = tmp_path / f"backup by {build}"
        with ThreadPoolExecutor(len(movers) + 2) as pool:
            tasks = [pool.submit(move, it) for it in movers]
            tasks.append(pool.submit(produce, OLD, old_store, names[::2]))
            tasks.append(pool.submit(produce, TODAY, old_store, names[1::2]))
            await_a_move(observer, len(sent))
            build.lq(old_store, chore, *[backup] * (chore == "backup"))
            for task in tasks:
                task.result()
        if chore == "backup":
            waiting, moved = audit(backup)
            assert set(sent) < set(moved) and {*waiting, *moved} <= {*sent, *names}
        sent += names
    waiting, moved = audit(old_store)
    assert (waiting, sorted(moved)) == ([], sorted(sent))
