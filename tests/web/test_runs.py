import asyncio
import json
import re
import shlex

import libqueue
from playwright.sync_api import expect
from servers import eventually
from steering import IN_A_PATH, NAME, TEXT, confirm, fill, follow, press, rows, shows

RUN = f"/runs/{IN_A_PATH}"
calls, broken = [], set()


@libqueue.activity(retries=1, backoff=0)
def effect(name):
    calls.append(name)
    if name in broken:
        raise OSError(TEXT)
    return name


@libqueue.activity
async def side(name):
    libqueue.emit(NAME, {"text": TEXT, "id": 12345678901234567891})
    return name


@libqueue.task
def child():
    return TEXT


@libqueue.workflow(name=NAME, explicit=True)
async def order(text):
    await asyncio.gather(side("left"), side("right"))
    child.start().result()
    effect("reserve")
    try:
        effect("charge")
    except OSError:
        effect("undo")
        raise
    return text


@libqueue.workflow(explicit=True)
def approval():
    return libqueue.receive(NAME)


@libqueue.workflow(explicit=True)
def counting():
    for number in range(450):
        libqueue.emit("count", number)


def work(store, *now_broken):
    calls.clear()
    broken.clear()
    broken.update(now_broken)
    store.run_worker([order, child, approval, counting], until_idle=True)
    return calls


def test_a_run_is_a_timeline_of_steps_attempts_branches_and_children(page, store):
    store.start(order.options(id=NAME, queue=NAME, group=NAME, tags={"k": TEXT}), TEXT)
    work(store, "charge")
    page.get_by_role("link", name="Failed").click()
    follow(page, NAME)
    shows(page, TEXT, f"k={TEXT}", "12345678901234567891")
    expect(page.get_by_role("region", name="Failure")).to_contain_text("raise OSError(TEXT)")
    timeline = page.get_by_role("region", name="Timeline")
    column = lambda label: timeline.locator(f"td[data-label={label}]")  # noqa: E731
    steps = ["side()", "side()", "start child", "↳ child", re.compile("result of")]
    expect(column("Step")).to_have_text([*steps, *["effect()"] * 4])
    expect(column("State")).to_contain_text([*["done"] * 6, "failed", "failed ×2", "done"])  # noqa: RUF001
    assert sorted(column("Branch").all_text_contents()[:2]) == ["1", "2"]
    follow(page, "child")
    expect(page.get_by_role("region", name="Result")).to_contain_text(
        json.dumps(TEXT, ensure_ascii=False)
    )


def test_retry_shows_what_will_be_done_again_and_does_only_that(page, store):
    run = store.start(order.options(id=NAME), TEXT)
    work(store, "charge")
    page.goto(RUN)
    press(page, "Retry")
    planned = page.get_by_role("dialog").get_by_role("listitem")
    expect(planned).to_have_text(["effect() failed", "effect() done"])
    confirm(page, "Retry")
    expect(page.get_by_role("heading", level=1)).to_contain_text("ready")
    assert work(store, "charge") == ["charge", "charge", "undo"]

    press(page, "Retry")
    fill(page, **{"from": "5"})
    expect(planned).to_have_count(3)
    confirm(page, "Retry")
    assert work(store) == ["reserve", "charge"] and run.result() == TEXT
    expect(page.get_by_role("heading", level=1)).to_contain_text("done")
    shows(page, "superseded")


def test_fork_keeps_the_earlier_steps(page, store):
    store.start(order.options(id=NAME), TEXT)
    work(store)
    page.goto(RUN)
    press(page, "Fork")
    confirm(page, "Fork", id=f"copy {NAME}")
    expect(page.get_by_role("heading", level=1)).to_contain_text(f"copy {NAME}")
    assert work(store) == ["charge"]


def test_signal_sends_the_json_as_it_was_typed(page, store):
    run = store.start(approval.options(id=NAME))
    work(store)
    page.goto(RUN)
    shows(page, f"for the signal {NAME}")
    press(page, "Signal")
    fill(page, value="yes")
    press(page, "Send")
    expect(page.get_by_role("dialog")).to_contain_text("not JSON")
    confirm(page, "Send", value='{"id": 12345678901234567891, "by": "</script>"}')
    shows(page, "Signals not yet received", "</script>")
    work(store)
    assert run.result() == {"id": 12345678901234567891, "by": "</script>"}


def test_a_commands_output_arrives_live_and_cancel_ends_it(page, sh):
    script = 'echo "$0"; until [ -e go ]; do sleep 0.05; done; printf "\\303" >&2; sleep 0.3; '
    script += 'printf "\\251\\033[31m!" >&2; exec sleep 600'
    sh(shlex.join(["lq", "submit", "--id", NAME, "--", "sh", "-c", script, TEXT]))
    sh.start("lq runs work")
    follow(page, "Workers")
    follow(page, NAME)
    expect(page.get_by_role("log")).to_have_text(TEXT)
    sh("touch go")
    expect(page.locator(".stderr").last).to_have_text("é!")
    shows(page, TEXT)
    press(page, "Cancel")
    assert sh.json(f"runs show {shlex.quote(NAME)}")["state"] == "running"
    confirm(page, "Cancel the run")
    assert sh.json(f"runs show {shlex.quote(NAME)}")["state"] == "cancelled"


def test_runs_are_listed_newest_first_and_filtered(page, store):
    store.start(order.options(id="a", queue=NAME), "")
    work(store, "charge")
    store.start(approval.options(id="b", tags={"k": TEXT}))
    between = store.start(approval.options(id="c")).info().started_at.isoformat()
    follow(page, "Runs")
    ids = page.locator("td[data-label=Run]")
    everything = ["c", "b", re.compile("a:"), "a"]
    expect(ids).to_have_text(everything)
    shows(page, "no worker can execute it")
    for fields, found in [
        ({"workflow": NAME}, ["a"]),
        ({"queue": NAME}, ["a"]),
        ({"match": f"k={TEXT}"}, ["b"]),
        ({"since": between}, ["c"]),
        ({"until": "1h"}, []),
    ]:
        fill(page, **fields)
        press(page, "Filter")
        expect(ids).to_have_text(found)
        page.go_back()
        expect(ids).to_have_text(everything)
    follow(page, "failed")
    expect(ids).to_have_text(["a"])
    page.reload()
    expect(ids).to_have_text(["a"])


def test_a_long_run_opens_at_its_end_and_can_be_paged(page, store):
    store.start(counting, id=NAME)
    work(store)
    page.goto(RUN)
    steps = rows(page.get_by_role("region", name="Timeline")).locator("td:first-child")
    for link, first in [("Earlier steps", 351), ("First steps", 251), ("Later steps", 1)]:
        expect(steps).to_have_text([str(number) for number in range(first, first + 100)])
        follow(page, link)
    expect(steps.first).to_have_text("101")
    expect(rows(page.get_by_role("log")).last).to_contain_text("449")


def test_a_schedule_is_paused_resumed_and_triggered(page, store):
    store.add_schedule(NAME, cron="0 3 1 1 *", enqueue=NAME)
    follow(page, "Schedules")
    year = store.schedules()[0].next_at.year
    shows(page, NAME, *(f"Jan 1, {year + ahead}" for ahead in range(3)))
    for verb, is_paused in [("Pause", True), ("Resume", False)]:
        press(page, verb)
        eventually(lambda wanted=is_paused: store.schedules()[0].paused == wanted)
    press(page, "Trigger")
    confirm(page, "Trigger")
    assert [message.tags["schedule"] for message in store.peek(NAME).messages] == [NAME]


def test_a_value_is_shown_exactly_as_it_was_given(page, sh):
    given = '{"value":0.1234567890123456789,"2":[1.0,"123",{}],"1":null}'
    sh(f"lq runs start order '{given}' --id exact")
    page.goto("/runs/exact")
    shown = page.get_by_role("region", name="Input").locator("pre").text_content()
    assert "".join(shown.split()) == given


def test_the_list_searches_on_and_back_returns_to_the_same_place(page, store):
    with store.transaction() as txn:
        for _ in range(50):
            txn.start(approval)
    work(store)
    with store.transaction() as txn:
        for _ in range(2100):
            txn.start("other")
    page.goto("/runs?state=waiting&since=2020-01-31+09:00")
    expect(rows(page)).to_have_count(50)
    rows(page).last.get_by_role("link").click()
    shows(page, "Timeline")
    page.go_back()
    expect(rows(page).last).to_be_in_viewport()
