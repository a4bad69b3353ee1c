"""A shop that keeps a store busy until Ctrl-C, so that `lq web` has something to show.

python shop.py &
lq web
"""

import asyncio
import contextlib
import itertools
import json
import random
import threading
import time

import libqueue

ITEMS = ["sencha", "assam", "oolong", "rooibos"]


class CardDeclined(Exception):
    pass


@libqueue.activity(retries=2, retry_on=ConnectionError, backoff=0.2)
def charge(number: int, cents: int) -> str:
    time.sleep(random.uniform(0.05, 0.3))
    if number % 9 == 4:
        raise CardDeclined(f"the card of order {number} has expired")
    if random.random() < 0.2:
        raise ConnectionError("the payment gateway did not answer")
    return f"receipt-{number}-{cents}"


@libqueue.activity
async def reserve(item: str) -> str:
    await asyncio.sleep(random.uniform(0.1, 0.5))
    libqueue.emit("reserved", {"item": item})
    return f"shelf {len(item)}"


@libqueue.task(queue="mail")
def send_receipt(receipt: str) -> str:
    time.sleep(0.1)
    return f"sent {receipt}"


@libqueue.task(cron="0 3 * * *", tz="Europe/Berlin")
def nightly_report() -> None:
    pass


@libqueue.workflow(explicit=True)
async def order(number: int, items: list[str]) -> dict[str, object]:
    shelves = await asyncio.gather(*map(reserve, items))
    receipt = charge(number, 450 * len(items))
    if number % 11 == 2:
        libqueue.receive("approved", timeout=3600)
    send_receipt.start(receipt).result()
    return {"receipt": receipt, "shelves": shelves}


def make_thumbnail(job: libqueue.Message) -> None:
    time.sleep(random.uniform(0.05, 0.15))
    if json.loads(job.body)["photo"].endswith(".heic"):
        raise libqueue.Reject("cannot decode HEIC")


def trade(store: libqueue.Store) -> None:
    for number in itertools.count(1):
        items = random.sample(ITEMS, 3)
        store.start(libqueue.options(order, tags={"customer": str(number % 5)}), number, items)
        with store.transaction() as txn:
            txn.table("stock")[items[0]] = json.dumps({"left": random.randrange(99)}).encode()
            for copy in range(random.randrange(4 + number % 20)):
                name = f"{number}-{copy}.{'heic' if number % 15 == 3 and copy == 0 else 'jpg'}"
                txn.enqueue("thumbnails", json.dumps({"photo": name}).encode(), tags={"size": "m"})
            txn.enqueue("audit", f"order {number} was placed".encode())
        time.sleep(1)


def main() -> None:
    store = libqueue.open()
    threading.Thread(target=trade, args=[store], daemon=True).start()
    threading.Thread(target=store.work, args=["thumbnails", make_thumbnail], daemon=True).start()
    with contextlib.suppress(KeyboardInterrupt):
        store.run_worker([order, send_receipt, nightly_report], concurrency=4)


if __name__ == "__main__":
    main()
