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


@pytest.mark.parametrize(
    "connection, calls, cause",
    [
        ("psycopg.connect(address)", 1, "still open"),
        ("psycopg.connect(address)", 2, "already recorded"),
        ("psycopg.connect(address, autocommit=True)", 1, "be in a transaction"),
    ],
)
@pytest.mark.parametrize("shape", ["task", "activity"])
def test_a_misuse_fails_the_call_and_says_why(app, store, shape, connection, calls, cause):
    script = app.script(SHAPES[shape].format(body="misuse()") + f"""
address = os.environ["LQ_STORE"]
connection = {connection}

def misuse():
    for _ in range({calls}):
        with store.transaction(connection=connection) as txn:
            txn.record_step()
{WORK}""")  # fmt: skip
    run = store.start("job")
    finish(app, run, script)
    with pytest.raises(libqueue.Error, match=cause):
        run.result()
