"""The paths of the file tree, and the keys in its files of KEY=VALUE lines, from a real server."""

import re

from servers import Server

from ninep import attach

from .sample import generalised, sample_store

# Such folders exist, but are never listed.
TAG_FOLDER = "/queues/my-queue/tags/my-tag=value"


def begin_operations(client):
    """Some paths exist only while an operation is pending."""
    transaction = "/transactions/my-transaction"
    client.mkdir(transaction)
    client.mkdir(f"{transaction}/queues/my-queue")
    client.create(f"{transaction}/tables/my-table/my-row", b"value")
    for queue in ["/queues/my-queue", f"{transaction}/queues/my-queue"]:
        client.create(f"{queue}/enqueue/my-draft", b"body")
        client.create(f"{queue}/dequeue/my-claim")


def walk(client, path):
    name = "/".join(generalised(it) for it in path.split("/"))
    if client.is_folder(path):
        yield f"{name}/"
        for child in set(client.list(path)) - {".", ".."}:
            yield from walk(client, f"{path}/{child}")
        return
    yield name
    if re.search(r"/(status|config|meta/\*)$", name):
        text = client.read(client.open(path)).decode()
        for key in re.findall(r"^([^=\n]+)=", text, re.M):
            yield f"{name} has {'.'.join(map(generalised, key.split('.')))}"


def tree_paths():
    with sample_store() as store, Server(store.parent, "tcp://127.0.0.1:0", "--no-auth") as server:
        client = attach(server)
        begin_operations(client)
        for top in ["", TAG_FOLDER]:
            yield from walk(client, top)
