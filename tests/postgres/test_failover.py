"""Kills the primary under load, promotes its synchronous standby, and does it again."""

import os
from collections import Counter

import libqueue
from postgres import Postgres
from servers import eventually

ROUNDS = 20 if os.environ.get("LQ_SOAK") else 2
PROGRESS = 300 if os.environ.get("LQ_SOAK") else 10

COMMON = """
def patiently(call):
    while True:
        try:
            return call()
        except (libqueue.DisconnectedError, libqueue.LostError, psycopg.OperationalError):
            time.sleep(0.05)
        except libqueue.UnknownOutcomeError:
            return None
"""
PRODUCER = """
for number in range(10**9):
    if os.path.exists("stop"):
        break
    name = f"{os.getpid()}-{number}"
    if patiently(lambda: store.enqueue("in", name)):
        print("message", name, file=sys.stderr)
    if number % 3 == 0 and patiently(lambda: store.start("job", name, id=name)):
        print("run", name, file=sys.stderr)
    while patiently(lambda: len(store.runs(state="ready", limit=30))) == 30:
        time.sleep(0.05)
"""
CONSUMER = 'store.work("in", lambda message: message.body, to="out")'
WORKER = """
@libqueue.activity(retries=1000, backoff=0.05, max_backoff=0.2)
def book(name):
    with psycopg.connect(os.environ["LQ_STORE"], target_session_attrs="primary") as connection:
        connection.execute("insert into booked values (%s)", [name])
        with store.transaction(connection=connection) as txn:
            txn.record_step()

@libqueue.workflow(name="job")
def job(name):
    book(name)
    store.enqueue("ended", name)

store.run_worker()
"""


def test_nothing_confirmed_is_lost_or_done_twice(app):
    settings = ["synchronous_standby_names=*"]
    with Postgres(*settings) as one, Postgres(*settings, primary=one) as other:
        primary, standby = one, other
        hosts = f"127.0.0.1:{one.port},127.0.0.1:{other.port}"
        app.env["LQ_STORE"] = address = f"postgres://test@{hosts}/postgres"
        store = libqueue.open(address)
        store.configure("in", max_attempts=1000, backoff=0.01)
        store.configure_runs("default", max_attempts=1000)
        primary.sql("create table booked (name text)")
        producer = f"{app.script(COMMON + PRODUCER)} 2>>confirmed"
        producers = [app.popen(f"exec {producer}") for _ in range(2)]
        workers = [app.start(app.script(it)) for it in [CONSUMER, WORKER, WORKER]]
        workers.append(app.start("lq work in --to out -- cat"))

        def bodies(queue):
            rows = primary.sql("select body from lq.messages where queue = %s", [queue])
            return Counter(body.decode() for (body,) in rows)

        def await_progress():
            goal = store.stats("ended").ready + PROGRESS
            eventually(lambda: store.stats("ended").ready >= goal)

        for _ in range(ROUNDS):
            await_progress()
            primary.kill()
            standby.sql("select pg_promote()")
            primary, standby = standby, primary
            standby.follow(primary)
            standby.start()
        await_progress()
        (app.folder / "stop").touch()
        assert [it.wait() for it in producers] == [0, 0]
        eventually(lambda: not bodies("in") and all(it.state == "done" for it in store.runs()))
        assert [it.poll() for it in workers] == [None] * 4, app.read("log")

        confirmed = [line.split() for line in app.read("confirmed").splitlines()]
        out, runs = bodies("out"), Counter(run.id for run in store.runs())
        assert {name for kind, name in confirmed if kind == "message"} <= out.keys()
        assert {name for kind, name in confirmed if kind == "run"} <= runs.keys()
        assert set(out.values()) == {1}
        booked = Counter(name for (name,) in primary.sql("select name from booked"))
        assert booked == bodies("ended") == runs
        print(f"{ROUNDS} failovers, {len(out)} messages and {len(runs)} runs")
