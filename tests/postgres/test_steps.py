"""A step that commits with the activity's own SQL, which then happens exactly once."""

import signal

import libqueue
import pytest
from servers import PATIENCE, eventually

PAY = """
def pay(before=lambda: None, between=lambda: None, after=lambda: None):
    with psycopg.connect(os.environ["LQ_STORE"]) as connection:
        [paid] = connection.execute("update account set paid = paid + 1 returning paid").fetchone()
        before()
        with store.transaction(connection=connection) as txn:
            txn.record_step(paid)
        between()
    after()
"""
SHAPES = {
    "task": """
@libqueue.task(name="job", retries=1, backoff=0)
def job(): {body}
""",
    "activity": """
@libqueue.activity(retries=1, backoff=0)
def step(): {body}

@libqueue.workflow(name="job")
def job(): return step()
""",
    "branch": """
import asyncio

@libqueue.activity(retries=1, backoff=0)
async def step(): {body}

@libqueue.workflow(name="job")
async def job(): return (await asyncio.gather(step(), asyncio.sleep(0.01)))[0]
""",
}
WORK = "store.run_worker(until_idle=True)"


@pytest.fixture(autouse=True)
def paid(sql):
    sql("create table account as select 0 as paid")
    return lambda: sql("select paid from account")[0][0]


def finish(app, run, command):
    """Gives how many workers died."""
    deaths = 0
    while run.info().finished_at is None and run.info().state != "blocked":
        status, _, stderr = app.run(f"exec {command}")
        assert status in (0, -signal.SIGKILL), stderr
        deaths += status != 0
    return deaths


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("moment", ["before", "between", "after"])
def test_a_kill_at_any_moment_repeats_nothing(app, store, paid, shape, moment):
    body = f"pay({moment}=lambda: die_once('died'))"
    run = store.start("job")
    assert finish(app, run, app.script(PAY + SHAPES[shape].format(body=body) + WORK)) == 1
    assert run.result() == paid() == 1


@pytest.mark.parametrize("shape", SHAPES)
def test_the_commit_decides_and_not_what_is_raised(app, store, paid, shape):
    script = app.script(PAY + SHAPES[shape].format(body="pay(**{moments.pop(): fail})") + f"""
moments = ["after", "between"]
def fail(): raise KeyError
{WORK}""")  # fmt: skip
    run = store.start("job")
    finish(app, run, script)
    assert run.result() == paid() == 1
    assert [entry.ending for entry in store.history(run.id)] == ["failed"]


def test_a_call_that_is_not_repeatable_is_not_in_doubt_and_keeps_its_changes(app, store, paid):
    script = app.script(PAY + f"""
@libqueue.activity(repeatable=False)
def step(notes): pay(before=lambda: notes.append("paid"), after=lambda: die_once("died"))

@libqueue.workflow(name="job")
def job():
    notes = []
    return step(notes), notes
{WORK}""")  # fmt: skip
    run = store.start("job")
    assert finish(app, run, script) == 1
    assert run.result() == (1, ["paid"]) and paid() == 1


def test_a_retry_that_names_the_step_makes_it_again(app, store, paid):
    script = app.script(PAY + f"""
@libqueue.activity
def step(): pay()

@libqueue.workflow(name="job")
def job(): raise KeyError(step())
{WORK}""")  # fmt: skip
    run = store.start("job")
    for count, step in [(1, None), (1, 1), (2, None)]:
        finish(app, run, script)
        assert paid() == count
        store.retry(run.id, step=step or 2)


def test_a_worker_that_has_lost_the_run_cannot_commit(app, store, sql, paid):
    source = SHAPES["activity"].format(body="stall(); pay()")
    stalls = """
def stall():
    open("stalled", "w").close()
    os.kill(os.getpid(), signal.SIGSTOP)
"""
    run = store.start("job")
    zombie = app.start(app.script(PAY + source + stalls + WORK))
    eventually((app.folder / "stalled").exists)
    holders = "select pid from pg_locks where locktype = 'advisory'"
    sql(f"select pg_terminate_backend(pid) from ({holders}) it")
    finish(app, run, app.script(PAY + source + "stall = int\n" + WORK))
    zombie.send_signal(signal.SIGCONT)
    zombie.wait(PATIENCE)
    assert run.result() == paid() == 1


MISUSE = """
connection = psycopg.connect(os.environ["LQ_STORE"])

def record():
    with store.transaction(connection=connection) as txn:
        txn.record_step()

inner = libqueue.activity(lambda: pay())
"""


@pytest.mark.parametrize(
    "body, cause",
    [
        ("record()", "was still open"),
        ("record(); connection.rollback()", "had been rolled back"),
        ("record(); record()", "record_step cannot come between"),
        ("record(); libqueue.emit('late')", "emit cannot come between"),
        ("connection.autocommit = True; record()", "be in a transaction"),
        ("inner()", "which has called it"),
    ],
)
@pytest.mark.parametrize("shape", ["task", "activity"])
def test_a_misuse_fails_the_call_and_says_why(app, store, paid, shape, body, cause):
    run = store.start("job")
    finish(app, run, app.script(PAY + MISUSE + SHAPES[shape].format(body=body) + WORK))
    with pytest.raises(libqueue.Error, match=cause):
        run.result()
    assert paid() == 0


@pytest.mark.parametrize("shape", SHAPES)
def test_a_second_step_in_one_call_never_passes_for_a_success(app, store, paid, shape):
    script, run = (
        app.script(PAY + SHAPES[shape].format(body="pay(); pay()") + WORK),
        store.start("job"),
    )
    for count in [1, 2]:
        finish(app, run, script)
        with pytest.raises(libqueue.BlockedError, match="record_step again"):
            run.result()
        assert paid() == count
        store.retry(run.id)


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
@pytest.mark.parametrize("other", ["libqueue.task", "in_a_workflow"])
def test_a_step_leaves_alone_a_connection_that_its_pool_has_lent_again(app, paid, driver, other):
    script = app.script(f"""
        import sqlalchemy, threading
        url = os.environ["LQ_STORE"].replace("postgresql:", "postgresql+{driver}:")
        engine = sqlalchemy.create_engine(url, pool_size=1, max_overflow=0)
        returned, written = threading.Event(), threading.Event()
        add = sqlalchemy.text("update account set paid = paid + 1")

        def in_a_workflow(function):
            step = libqueue.activity(function)
            return libqueue.workflow(name=function.__name__, explicit=True)(lambda: step())

        @in_a_workflow
        def first():
            with engine.begin() as connection:
                connection.execute(add)
            returned.set()
            written.wait()

        @{other}
        def second():
            returned.wait()
            with engine.begin() as connection:
                connection.execute(add)
                written.set()
                store.result("first")

        runs = [store.start(first, id="first"), store.start(second)]
        store.run_worker([first, second], until_idle=True, concurrency=2)
        print([run.info().state for run in runs])
    """)
    assert app(script) == "['done', 'done']\n" and paid() == 2
