import json

import pytest
from playwright.sync_api import expect
from servers import eventually
from steering import IN_A_PATH, NAME, TEXT, confirm, fill, follow, press, rows, shows

QUEUE, DEAD = f"/queues/{IN_A_PATH}", f"{NAME}.dead"


def bodies(store, queue):
    return [message.body.decode() for message in store.peek(queue).messages]


def reject(store, *texts):
    for text in texts:
        store.enqueue(NAME, text.encode(), tags={"kind": text[:1]})
        with store.transaction() as txn:
            txn.reject(txn.dequeue(NAME), TEXT)


def test_an_empty_store_says_how_to_add_something_and_is_not_created(page, sh):
    shows(page, "no messages and no runs yet")
    advice = page.locator(".empty pre").inner_text().splitlines()[0]
    assert not (sh.folder / "store").exists()
    sh(advice)
    shows(page, "1 message ready in jobs")


def test_enqueue_takes_every_field_as_text(page, store):
    press(page, "Enqueue")
    fields = {"body": TEXT, "tags": f"{NAME}={NAME}\r\n\r\na=b", "group": NAME, "key": NAME}
    confirm(page, "Enqueue", queue=NAME, priority="-3", delay="1h30m", **fields)
    [message] = store.peek(NAME).messages
    assert (message.body.decode(), message.tags) == (
        TEXT,
        dict([f"{NAME}={NAME}".split("=", 1), "ab"]),
    )
    assert (message.priority, message.group, store.stats(NAME).delayed) == (-3, NAME, 1)

    follow(page, NAME)
    shows(page, TEXT)
    press(page, "Enqueue")
    confirm(page, "Enqueue", key=NAME)
    expect(page.get_by_role("status")).to_contain_text("duplicate")
    assert len(store.peek(NAME).messages) == 1


def test_a_refused_form_keeps_what_was_typed_and_names_the_cause(page, store):
    press(page, "Enqueue")
    dialog = page.get_by_role("dialog")
    fill(dialog, queue="jobs", body="precious", delay="soon")
    press(dialog, "Enqueue")
    expect(dialog).to_contain_text('delay: "soon" is not a duration')
    confirm(page, "Enqueue", delay="")
    assert bodies(store, "jobs") == ["precious"]


def test_a_dead_letter_is_found_from_the_overview_and_retried(page, store):
    reject(store, TEXT, "other")
    page.get_by_role("link", name="Dead letters").click()
    follow(page, TEXT)
    expect(page.get_by_role("region", name="Failures")).to_contain_text(TEXT)
    shows(page, TEXT)
    press(page, "Retry")
    confirm(page, "Retry")
    assert (bodies(store, NAME), bodies(store, DEAD)) == ([TEXT], ["other"])
    expect(rows(page)).to_have_count(1)


@pytest.mark.parametrize(
    ("verb", "fields", "target"),
    [("Retry", {}, NAME), ("Move", {"to": f" to {NAME} "}, f"to {NAME}"), ("Delete", {}, None)],
)
@pytest.mark.parametrize("which", ["2", "all found", "all"])
def test_acting_on_a_selection_a_search_or_all(page, store, verb, fields, target, which):
    reject(store, "a1", "b2", "a3")
    page.goto(f"{QUEUE}.dead")
    if which == "2":
        for text in ["a1", "a3"]:
            rows(page).filter(has=page.get_by_text(text)).get_by_role("checkbox").check()
    elif which == "all found":
        follow(page, "kind=a")
    press(page, f"{verb} {which}")
    assert bodies(store, DEAD) == ["a1", "b2", "a3"], "it asks first"
    confirm(page, verb, **fields)
    taken, left = (["a1", "b2", "a3"], []) if which == "all" else (["a1", "a3"], ["b2"])
    assert bodies(store, DEAD) == left
    assert (bodies(store, target) == taken) if target else (bodies(store, NAME) == [])


def test_a_second_enter_or_escape_deletes_nothing(page, store):
    store.enqueue(NAME, b"kept")
    page.goto(QUEUE)
    for key in ["Enter", "Escape"]:
        page.get_by_role("button", name="Delete all").press("Enter")
        expect(page.get_by_role("dialog")).to_contain_text("Any that arrive before you confirm")
        page.keyboard.press(key)
        expect(page.get_by_role("dialog")).to_have_count(0)
    assert bodies(store, NAME) == ["kept"]


def test_a_selection_whose_messages_have_gone_never_becomes_all(page, store):
    first = store.enqueue(NAME, b"first")
    store.enqueue(NAME, b"second")
    page.goto(QUEUE)
    page.get_by_label(f"Select {first}").check()
    with store.transaction() as txn:
        txn.dequeue(NAME)
    expect(rows(page)).to_have_count(1)
    expect(page.get_by_role("button", name="Delete all")).to_have_count(0)
    press(page, "Delete 1")
    confirm(page, "Delete")
    expect(page.get_by_role("status")).to_contain_text("1 had been claimed or had gone")
    assert bodies(store, NAME) == ["second"]


def test_search_by_tag_prefix_and_id_and_the_back_button(page, store):
    ids = [store.enqueue(NAME, b"%d" % n, tags={"k": f"{TEXT}{n}"}) for n in range(60)]
    page.goto(QUEUE)
    expect(rows(page)).to_have_count(50)
    follow(page, "Next page")
    expect(rows(page)).to_have_count(10)
    for search, count in [(f"k={TEXT}5*", 11), (f" {ids[7].upper()} ", 1), (f"k={TEXT}", 0)]:
        fill(page, search=search)
        press(page, "Search")
        expect(rows(page)).to_have_count(count)
    for count in [1, 11, 10, 50]:
        page.go_back()
        expect(rows(page)).to_have_count(count)
    fill(page, search="no tag")
    press(page, "Search")
    shows(page, "write KEY=VALUE")


def test_bodies_are_made_readable_and_download_unchanged(page, store):
    binary, long = b"\x89PNG\x00\xff<script>", ("é" * 200_000).encode()
    shown = {
        b'{"b":12345678901234567890,"1":[1.10,{}]}': (
            '{\n  "b": 12345678901234567890,\n  "1": [\n    1.10,\n    {}\n  ]\n}'
        ),
        "\x1b[2Jtxt.\u202eexe".encode(): r"\u{1b}[2Jtxt.\u{202e}exe",
        binary: f"000000  {binary.hex(' '):47}  .PNG..<script>",
        long: "é" * (128 << 10),
    }
    for body, text in shown.items():
        page.goto(f"{QUEUE}/messages/{store.enqueue(NAME, body)}")
        assert page.locator("main pre").text_content() == text
        with page.expect_download() as download:
            follow(page, "Download")
        assert download.value.path().read_bytes() == body
    shows(page, "the start of its 400,000 bytes")


def test_pause_settings_and_claims(page, store):
    store.enqueue(NAME, b"")
    page.goto(QUEUE)
    for verb, is_paused in [("Pause", True), ("Resume", False)]:
        press(page, verb)
        eventually(lambda wanted=is_paused: store.settings(NAME).paused == wanted)

    follow(page, "Settings")
    fill(page, backoff="1m30s", copy_to=f"to {NAME}", rate="5/fortnight")
    press(page, "Save")
    expect(page.get_by_role("status")).to_contain_text("rate")
    assert store.settings(NAME).backoff == 0
    fill(page, rate="5/s")
    press(page, "Save")
    expect(page.get_by_role("status")).to_contain_text("Saved backoff, rate, copy_to")
    settings = store.settings(NAME)
    assert (settings.backoff, settings.rate, [*settings.copy_to]) == (90, "5/s", [f"to {NAME}"])
    assert settings.worker_max_attempts == 5, "what was not edited is not set"
    expect(page.locator("[name=backoff]")).to_have_value("1m30s")

    with store.transaction() as txn:
        held = txn.dequeue(NAME)
        follow(page, "Claims")
        shows(page, held.id, "process")


def test_a_refresh_keeps_the_focus_the_selection_and_what_is_being_typed(page, store):
    id = store.enqueue(NAME, b"first")
    page.goto(QUEUE)
    page.get_by_label(f"Select {id}").check()
    page.keyboard.press("/")
    page.keyboard.type("kind=1")
    store.enqueue(NAME, b"urgent", priority=1)
    expect(rows(page)).to_have_count(2)
    page.keyboard.type("2")
    expect(page.locator("[name=search]")).to_have_value("kind=12")
    assert [box.is_checked() for box in rows(page).get_by_role("checkbox").all()] == [False, True]


def test_a_growing_backlog_is_charted_and_needs_attention(page, web, store):
    def grows():
        store.enqueue("jobs", b"")
        return [it["kind"] for it in web.get("/attention")] == ["growing"]

    store.enqueue("jobs", b"")
    with store.transaction() as consumer:
        consumer.dequeue("jobs")
        eventually(grows)
        shows(page, "jobs has gained")
    series = web.get("/samples?queue=jobs")["queues"]["jobs"]
    assert series["backlog"] == sorted(series["backlog"]) and series["enqueued_per_second"][-1] > 0
    for chart in ["Depth", "Throughput", "Age"]:
        expect(page.get_by_role("img", name=chart).locator("path.first")).to_have_count(1)


def test_tables_are_shown_and_searched(page, store):
    with store.transaction() as txn:
        txn.table(NAME)[TEXT] = json.dumps({"text": TEXT}).encode()
        txn.table(NAME)[b"\xff\x00"] = b"\xfe"
    follow(page, "Tables")
    follow(page, NAME)
    shows(page, TEXT, "ff 00")
    fill(page, prefix=TEXT[:9])
    press(page, "Search")
    expect(rows(page)).to_have_count(1)


def test_a_crowded_overview_hides_no_dead_letter_and_no_kind_of_trouble(page, store):
    with store.transaction() as txn:
        for number in range(60):
            txn.enqueue(f"q{number:02}", b"")
        txn.enqueue("q29.dead", b"")
    store.configure("q59", paused=True)
    expect(page.locator("td[data-label=Dead]")).to_have_text(["0"] * 29 + ["1"])
    shows(page, "At least 46 more", "1 message held in q59")
