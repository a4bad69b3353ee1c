"""Clients that race, each with connections of its own."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import libqueue
import psycopg
import pytest
from servers import PATIENCE, eventually

CLIENTS = 8


@pytest.fixture
def race(address):
    def race(client):
        """Gives what each returned."""
        start = threading.Barrier(CLIENTS)

        def run(number):
            start.wait(PATIENCE)
            with libqueue.open(address) as store:
                return client(store, number)

        with ThreadPoolExecutor(CLIENTS) as pool:
            return list(pool.map(run, range(CLIENTS)))

    return race


def test_many_can_be_the_first_to_open(race, sql):
    race(lambda store, number: store.enqueue("q", str(number)))
    assert sql("select ready, (select count(*) from lq.store) from lq.queues") == [(CLIENTS, 1)]


def test_each_message_is_consumed_once(race, store):
    def client(store, number):
        taken = []
        for index in range(100):
            store.enqueue("q", f"{number} {index}", priority=index % 2)
            with store.transaction() as txn:
                taken.append(txn.dequeue("q", wait=PATIENCE).body)
        return taken

    assert len({body for taken in race(client) for body in taken}) == 100 * CLIENTS
    assert store.stats("q").ready == 0


def test_joins_stay_whole(race, store):
    def client(store, number):
        pairs, sides = [], ["left", "right"][:: 1 if number % 2 else -1]
        for index in range(30):
            store.enqueue(sides[0], "", tags={"key": f"{number // 2} {index}"})
        for _ in range(15):
            with store.transaction() as txn:
                pairs.append([it.tags["key"] for it in txn.join(sides, "key", wait=PATIENCE)])
        return pairs

    pairs = [pair for pairs in race(client) for pair in pairs]
    assert all(one == other for one, other in pairs)
    assert len({key for key, _ in pairs}) == 15 * CLIENTS


def test_tables_are_serializable(race, store):
    """Each adds a row that says how many it saw, which write skew or a phantom would repeat."""

    def client(store, number):
        added = 0
        while added < 5:
            with suppress(libqueue.ConflictError):
                with store.transaction() as txn:
                    table = txn.table("seen")
                    table[f"{number} {added}"] = str(len(list(table.items())))
                added += 1

    race(client)
    with store.transaction() as txn:
        assert sorted(map(int, txn.table("seen").values())) == list(range(5 * CLIENTS))


def test_groups_stay_in_order_and_one_at_a_time(race):
    log = []

    def client(store, number):
        chance = random.Random(number)
        for index in range(40):
            store.enqueue("q", str(index), group=str(number))
            while True:
                txn = store.transaction()
                message = txn.dequeue("q", wait=PATIENCE)
                if chance.random() < 0.8:
                    break
                txn.rollback(count_attempt=False)
            log.append((message.group, int(message.body)))
            txn.commit()

    race(client)
    for group in map(str, range(CLIENTS)):
        assert [index for name, index in log if name == group] == list(range(40))


def test_limits_are_exact(race, store):
    store.configure("q", max_length=25, max_claimed=3)

    def fill(store, _):
        added = 0
        with suppress(libqueue.FullError):
            while True:
                store.enqueue("q", "")
                added += 1
        return added

    assert sum(race(fill)) == store.stats("q").ready == 25

    def hold(store, _):
        txn = store.transaction()
        return txn if txn.dequeue("q") else None

    held = [txn for txn in race(hold) if txn]
    assert len(held) == store.stats("q").claimed == 3


def test_a_key_admits_one_message_and_an_id_one_run(race, store):
    def client(store, _):
        for index in range(20):
            store.enqueue("q", "", key=str(index))
            store.start("work", id=str(index))

    race(client)
    assert store.stats("q").ready == len(store.runs()) == 20


def test_a_deadlock_with_an_application_never_reaches_the_caller(address, store, sql):
    for queue in "ab":
        store.configure(queue, max_length=10)

    def enqueue_on_both():
        with store.transaction() as txn:
            txn.enqueue("a", "ours", key="1")
            txn.enqueue("b", "ours", key="1")

    with psycopg.connect(address) as theirs, ThreadPoolExecutor() as pool:
        # Whoever looks for the deadlock first is its victim.
        theirs.execute("set deadlock_timeout = '1h'")
        sql(f"alter database {theirs.info.dbname} set deadlock_timeout = '1s'")
        theirs.execute("select lq.enqueue('b', 'theirs', key => '1')")
        store = libqueue.open(address)
        ours = pool.submit(enqueue_on_both)
        eventually(lambda: sql("select 1 from pg_locks where not granted"))
        theirs.execute("select lq.enqueue('a', 'theirs', key => '1')")
        theirs.commit()
        ours.result(PATIENCE)
    assert [it.body for it in store.peek("a").messages] == [b"theirs"]


def test_a_database_whose_default_is_serializable_makes_no_difference(race, sql, database):
    sql(f"alter database {database} set default_transaction_isolation = serializable")

    def client(store, number):
        for _ in range(30):
            store.enqueue("q", "", group="g")
            with store.transaction() as txn:
                assert txn.dequeue("q", wait=PATIENCE)

    race(client)
    assert sql("select count(*) from lq.messages") == [(0,)]


def test_a_late_commit_and_a_returned_message_are_not_passed_over(address, store):
    def churn():
        """Long enough for the handle to begin its searches further on."""
        until = time.monotonic() + 1.5
        while time.monotonic() < until:
            store.enqueue("q", "")
            with store.transaction() as txn:
                assert txn.dequeue("q").body == b""

    store.enqueue("q", "returned")
    holder = store.transaction()
    holder.dequeue("q")
    with psycopg.connect(address) as late:
        late.execute("select lq.enqueue('q', 'late')")
        churn()
    with store.transaction() as txn:
        assert txn.dequeue("q").body == b"late"
    churn()
    holder.rollback()
    assert store.transaction().dequeue("q").body == b"returned"
