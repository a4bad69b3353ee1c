"""What a request was authorized with stays out of the store."""

import contextlib
import urllib.request
from pathlib import Path

import httpx
import libqueue
import openai
import pytest
import requests
from flows import interrupt_once

pytestmark = pytest.mark.usefixtures("fresh_start")

SECRET = "s3cr3t-s3cr3t-s3cr3t"
HEADERS = {"Authorization": f"Token {SECRET}", "Cookie": f"id={SECRET}", "X-API-Key": SECRET}


def too_much(site):
    client = openai.OpenAI(api_key=SECRET, base_url=f"{site}/openai", max_retries=0)
    client.chat.completions.create(model="m", messages=[{"role": "user", "content": "too much"}])


def with_password(site):
    return site.replace("//", f"//ana:{SECRET}@") + "/error"


CALLS = {
    "openai": too_much,
    "requests": lambda site: requests.get(site, headers=HEADERS, cookies={"id": SECRET}),
    "requests raises": lambda site: requests.get(with_password(site)).raise_for_status(),
    "httpx": lambda site: httpx.get(site, headers=HEADERS),
    "httpx raises": lambda site: httpx.get(with_password(site), headers=HEADERS).raise_for_status(),
    "urllib": lambda site: urllib.request.urlopen(urllib.request.Request(site, headers=HEADERS)),
}


def stored(store):
    return b"".join(it.read_bytes() for it in Path(store.location).iterdir() if it.is_file())


@pytest.mark.parametrize("name", CALLS)
def test_no_exception_or_response_puts_a_credential_in_the_store(store, site, name):
    call, seen = libqueue.activity(lambda: CALLS[name](site)), []

    def flow():
        try:
            seen.append(call().status_code)
        except Exception as error:
            seen.append((type(error), str(error)))
        interrupt_once()
        call()

    with pytest.raises(KeyboardInterrupt):
        store.run(flow, id="x")
    with contextlib.suppress(Exception):
        store.run(flow, id="x")
    assert seen[0] == seen[1] and store.run_info("x").finished_at
    assert b"127.0.0.1" in stored(store) and SECRET.encode() not in stored(store)


def test_a_client_is_made_again_and_not_copied(store, site):
    def flow():
        return openai.OpenAI(api_key=SECRET, base_url=f"{site}/openai").files.list().data[0].id

    assert store.run(flow) == "a" and SECRET.encode() not in stored(store)


def test_what_only_looks_like_a_credential_stays(store):
    @libqueue.activity
    def bake():
        raise ValueError({"cookie": "ginger"}, ("authorization", "denied"))

    def flow():
        bake()

    for _ in range(2):
        with pytest.raises(ValueError, match=r"ginger.*denied"):
            store.run(flow, id="x")


def test_sending_on_a_header_that_was_left_out_is_refused(store, site):
    def flow():
        first = requests.get(site, headers=HEADERS)
        requests.get(site, headers=first.request.headers)

    with pytest.raises(libqueue.BlockedError, match="sends the Authorization header of a recorded"):
        store.run(flow)
    assert len(Path("requests").read_text().splitlines()) == 1
