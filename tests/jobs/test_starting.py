"""What a worker loads, and what it refuses."""

import libqueue
import pytest
from servers import PATIENCE, eventually


def test_two_functions_of_one_name_are_refused_with_both_files(app):
    for name in ["refunds.py", "payouts.py"]:
        app.write("@libqueue.task\ndef handle(): pass", name)
    ended = app.run("python -m libqueue worker refunds.py payouts.py --jobs 3")
    assert ended.returncode == 70 and ended.stderr.count("refunds.py:8 and ") == 1
    assert "payouts.py:8 each have a function named 'handle'" in ended.stderr


@pytest.mark.parametrize(
    "source",
    [
        """
        def charging(amount):
            @libqueue.task
            def charge(): return amount
            return charge
        small, large = charging(1), charging(100)
        """,
        """
        @libqueue.task(name="charge")
        def small(): return 1
        @libqueue.task(name="charge")
        def large(): return 100
        """,
    ],
)
def test_so_are_two_in_one_file(app, source):
    app.write(source)
    app.fails("python -m libqueue worker app.py", 70, "each have a function named 'charge'")


def test_a_decorator_that_a_worker_would_skip_is_reported(app):
    app.write("""
    import functools
    def logged(function): return functools.wraps(function)(lambda: function())
    @logged
    @libqueue.task
    def wrong(): pass
    @libqueue.task
    @logged
    def right(): pass
    """)
    said = app.run("python -m libqueue worker app.py --until-idle").stderr
    assert "runs of wrong() skip the decorators" in said and "right" not in said


def test_a_thread_that_a_task_leaves_keeps_no_process_alive(app):
    app.write("""
    import threading
    @libqueue.task
    def untidy(): threading.Thread(target=time.sleep, args=[600]).start()
    """)
    runs = [app.store.start("untidy") for _ in range(2)]
    worker = app.worker("--max-runs 1")
    assert [run.result(PATIENCE) for run in runs] == [None, None]
    worker.terminate()
    assert worker.wait(PATIENCE) == 0


def test_modules_and_files_are_loaded_and_queues_served_in_order(app):
    app.write("@libqueue.task\ndef a(name): note(name)", "shop/jobs.py")
    app.write("@libqueue.workflow\ndef b(name): note(name)", "other/flow.py")
    for function, queue in [("a", "default"), ("a", "unserved"), ("b", "high")]:
        app.store.start(libqueue.options(function, queue=queue), queue)
    app("python -m libqueue worker other/flow.py shop.jobs --queues 'high, default' --until-idle")
    assert app.effects() == ["high", "default"]
    app.fails("python -m libqueue worker shop.missing", 2, "no file or module 'shop.missing'")
    app.fails("python -m libqueue worker shop.jobs --grace soon", 2, "soon")


def test_a_process_is_replaced_after_its_share_of_runs(app):
    app.write("@libqueue.task\ndef pid(): return os.getpid()")
    runs = [app.store.start("pid") for _ in range(5)]
    app("python -m libqueue worker app.py --max-runs 2 --until-idle")
    assert len({run.result(0) for run in runs}) == 3


def test_a_worker_keeps_the_schedules_of_its_own_modules_as_they_declare_them(app):
    def schedules_after(target):
        app(f"PYTHONDONTWRITEBYTECODE=1 python -m libqueue worker {target} --until-idle")
        return [(it.name, it.cron, it.paused) for it in app.store.schedules()]

    task = "@libqueue.task(cron={!r})\ndef {}(): pass\n".format
    app.write(task("@daily", "kept") + task("@daily", "dropped"))
    app.write(task("@weekly", "foreign"), "other.py")
    app("lq schedule add manual --cron @yearly --start kept")
    schedules_after("other.py")
    assert len(schedules_after("app.py")) == 4
    app("lq schedule pause kept")
    app.write(task("@hourly", "kept") + task(None, "dropped") + task("@daily", "manual"))
    assert schedules_after("app.py") == [
        ("foreign", "@weekly", False),
        ("kept", "@hourly", True),
        ("manual", "@yearly", False),
    ]


def test_a_worker_fires_schedules_and_is_listed(app):
    app.write("@libqueue.task\ndef tick(number): note(number)")
    app.store.add_schedule("s", every=0.1, start="tick", args=(7,))
    worker = app.worker("--jobs 2")
    eventually(lambda: app.effects()[:2] == ["7", "7"] and len(app.store.workers()) == 2)
    worker.terminate()
    assert worker.wait(PATIENCE) == 0 and app.store.workers() == []
