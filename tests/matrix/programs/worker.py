"""Executes the runs that are ready. Each of their effects adds a line to the file `effects`."""

import subprocess
import uuid

import libqueue

store = libqueue.open()


@libqueue.activity
def effect(what):
    with open("effects", "a") as file:
        print(what, file=file)


@libqueue.workflow
def pack(token):
    effect(f"pack {token}")
    return {"boxes": 2}


@libqueue.workflow
def order(item):
    token = str(uuid.uuid4())
    effect(f"reserve {token}")
    subprocess.run(f"echo charge {token} >>effects", shell=True, check=True)
    packed = libqueue.start(pack, token).result()
    approver = libqueue.receive("approved")
    with store.transaction() as txn:
        txn.enqueue("shipments", token)
    effect(f"notify {token}")
    return [item, packed, approver]


store.run_worker(until_idle=True)
