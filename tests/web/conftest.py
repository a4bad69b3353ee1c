"""`lq web`, through HTTP and in Chromium."""

from urllib.parse import urlencode

import libqueue
import pytest
from browser import chromium
from playwright.sync_api import expect
from servers import PATIENCE, Web
from shell import Shell

expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture
def sh(tmp_path):
    with Shell(tmp_path) as sh:
        yield sh


@pytest.fixture
def store(sh):
    with libqueue.open(sh.env["LQ_STORE"], sync=False) as store:
        yield store


@pytest.fixture
def web(sh):
    with Web(sh.folder, sh.env["LQ_STORE"]) as web:
        yield web


@pytest.fixture(scope="session")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def open_page(browser):
    """Opens a tab on a server. Its script must not fail, break the policy or call anybody else."""
    contexts, faults = [], []

    def open_page(address, token=Web.TOKEN):
        def check_request(request):
            if not request.url.startswith(address):
                faults.append(request.url)

        def check_message(message):
            if message.type == "error" and "Failed to load resource" not in message.text:
                faults.append(message.text)

        contexts.append(browser.new_context(base_url=address))
        page = contexts[-1].new_page()
        page.set_default_timeout(PATIENCE * 1000)
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        page.on("console", check_message)
        page.on("request", check_request)
        page.goto(f"/?{urlencode({'token': token})}" if token else "/")
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert not faults


@pytest.fixture
def page(open_page, web):
    return open_page(web.address)
