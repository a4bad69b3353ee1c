"""What holds for every view."""

import re
import sys

import libqueue
import pytest
from playwright.sync_api import expect
from servers import ROOT, Server, Web, eventually
from steering import IN_A_PATH, NAME, TEXT, fill, follow, press, shows


def test_the_printed_address_signs_in_and_leaves_no_token_in_sight(open_page, sh):
    sh.start("lq web >address")
    sh.await_text("address", "\n")
    address, token = re.fullmatch(
        r"(http://127.0.0.1:\d+)/\?token=(\w{32})\n", sh.read("address")
    ).groups()
    page = open_page(address, token)
    shows(page, "Overview")
    assert (page.url, page.evaluate("document.cookie")) == (f"{address}/", "")
    assert token not in sh.read("log")


def test_without_the_token_the_page_asks_for_it_and_then_goes_on(open_page, web, store):
    store.enqueue(NAME, b"secret", tags={"a": "b"})
    page = open_page(web.address, token=None)
    page.goto(f"/queues/{IN_A_PATH}?search=a%3Db")
    for token, outcome in [("wrong", "That token is not"), (Web.TOKEN, "secret")]:
        assert "secret" not in page.content()
        fill(page, token=token)
        press(page, "Sign in")
        shows(page, outcome)
    assert page.url.endswith("?search=a%3Db")


def test_a_lost_server_is_shown_and_the_page_recovers(page, web, store):
    store.enqueue("before", b"")
    shows(page, "before")
    web.kill()
    expect(page.locator("#trouble")).to_contain_text("The server does not answer")
    shows(page, "before")
    store.enqueue("after", b"")
    web.start()
    shows(page, "after")
    expect(page.locator("#trouble")).to_be_empty()


def test_a_lost_remote_store_is_shown_and_the_page_recovers(open_page, sh, store):
    with (
        Server(sh.folder, f"unix:{sh.folder}/socket") as server,
        Web(sh.folder, server.location) as web,
    ):
        page = open_page(web.address)
        shows(page, "no messages")
        server.kill()
        expect(page.locator("#trouble")).to_contain_text("Trying again")
        store.enqueue("after", b"")
        server.start()
        shows(page, "after")


def test_a_read_only_page_offers_no_change(open_page, sh, store):
    store.enqueue("jobs.dead", b"hello")
    with Web(sh.folder, sh.env["LQ_STORE"], "--read-only") as web:
        page = open_page(web.address)
        follow(page, "jobs.dead")
        shows(page, "hello")
        assert page.get_by_role("button").all_text_contents() == ["Search"]
        expect(page.get_by_role("banner")).to_contain_text("read only")


def test_it_works_by_keyboard_alone(page, store):
    store.enqueue("jobs", b"")
    for key, title in [("2", "Runs"), ("5", "Tables"), ("?", "Help"), ("1", "Overview")]:
        page.keyboard.press(key)
        expect(page.get_by_role("heading", level=1)).to_have_text(title)
    for key in ["Tab", "Tab", "Enter"]:
        page.keyboard.press(key)
    expect(page.get_by_role("heading", level=1)).to_have_text("jobs")
    for key in ["Tab", "Enter"]:
        page.keyboard.press(key)
    eventually(lambda: store.settings("jobs").paused)


@pytest.mark.parametrize("width", [360, 900, 1280])
def test_no_view_is_wider_than_the_screen(page, store, width):
    long = "W" * 150 + NAME
    tags = {"W" * 64: "W" * 255}
    id = store.enqueue(long, TEXT.encode() * 50, tags=tags, delay=99, priority=1)
    store.start(libqueue.options(long, id=long, tags=tags), TEXT * 50)
    store.add_schedule(long, every=3600, enqueue=long)
    with store.transaction() as txn:
        txn.table(long)[long] = b"W" * 9999
    name = "W" * 150 + IN_A_PATH
    views = ["", "runs", f"runs/{name}", "workers", "schedules", "tables", f"tables/{name}", "help"]
    views += [f"queues/{name}{rest}" for rest in ["", "/claims", "/settings", f"/messages/{id}"]]
    page.set_viewport_size({"width": width, "height": 800})
    for view in views:
        page.goto(f"/{view}")
        expect(page.get_by_role("heading", level=1)).not_to_have_text("Not found")
        assert page.evaluate("document.documentElement.scrollWidth") <= width, view


def test_light_and_dark_follow_the_system(page):
    def brightness(scheme):
        page.emulate_media(color_scheme=scheme)
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(re.findall(r"\d+", colour)[1])

    assert brightness("dark") < 50 and brightness("light") > 200


def test_the_shop_fills_a_store_to_look_at(page, sh):
    sh.start(f"{sys.executable} {ROOT}/ffi-examples/python/shop.py")
    shows(page, "thumbnails.dead", "ready in audit", "begun in the last day")
