"""Usage: page.py time LARGE_STORE ID SMALL_STORE ID ADDRESS...  |  page.py watch STORE

`time` prints three figures for each view: the milliseconds until it is drawn on each store, and
their ratio. `watch` prints a line once the overview is open, and keeps it so until stdin ends.
"""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median

from browser import chromium
from playwright.sync_api import Browser, Page

ROUNDS = 9
# Follows a link as a click does, and ends once the browser has laid the view out.
VISIT = """async (address) => {
    const main = document.querySelector("main");
    const drawn = new Promise((done) => new MutationObserver(() => main.ariaBusy || done())
        .observe(main, { attributeFilter: ["aria-busy"] }));
    const began = performance.now();
    history.pushState(null, "", address);
    dispatchEvent(new PopStateEvent("popstate"));
    await drawn;
    main.getBoundingClientRect();
    if (main.querySelector(".error")) throw new Error(main.textContent);
    return performance.now() - began;
}"""


@contextmanager
def opened(browser: Browser, store: str) -> Iterator[Page]:
    command = ["target/stage/bin/lq", "--store", store, "web"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            page = browser.new_page()
            page.goto(server.stdout.readline())
            page.wait_for_selector("table")
            yield page
        finally:
            server.terminate()


def time_of(page: Page, address: str) -> float:
    page.evaluate(VISIT, "/help")
    milliseconds: float = page.evaluate(VISIT, address)
    return milliseconds


def main(what: str, store: str, *rest: str) -> None:
    with chromium() as browser, opened(browser, store) as large:
        if what == "watch":
            print("open", flush=True)
            sys.stdin.read()
            return
        large_id, small_store, small_id, *addresses = rest
        with opened(browser, small_store) as small:
            for address in addresses:
                visits = [(large, address.replace("ID", large_id))]
                visits += [(small, address.replace("ID", small_id))]
                rounds = [[time_of(*visit) for visit in visits] for _ in range(ROUNDS)]
                print(*map(median, zip(*rounds, strict=True)), median(a / b for a, b in rounds))


if __name__ == "__main__":
    main(*sys.argv[1:])
