"""`lq serve`, request by request: views, tokens, and clients that misbehave."""

import contextlib
import errno
import os
import random
import re
import resource
import signal
import socket
import stat
import struct
from pathlib import Path

import pytest
from servers import PATIENCE, eventually

import ninep
from ninep import Connection, attach, frame, reading, string, u32


def refused(number):
    return pytest.raises(OSError, match=os.strerror(number))


def status(server, field):
    text = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+)", text)[1])


@pytest.fixture
def watched(sh, server):
    """A server that must go on serving another client, in little memory, and never panic."""
    sh("lq config q lease=1h")
    bystander = attach(server)
    yield server
    bystander.create("queues/q/enqueue/ok", b"ok")
    bystander.create("queues/q/commit/ok")
    assert ("ok", 1) in sh.messages("q")
    assert status(server, "VmHWM") < 100_000
    assert not server.logged("panicked")


def test_a_transaction_passes_through_three_connections(sh, server):
    sh("printf job | lq enqueue jobs")
    t = "transactions/t"

    def leave(client):
        client.socket.shutdown(socket.SHUT_WR)
        client.await_hang_up()

    first = attach(server, "view=team")
    for folder in [t, f"{t}/queues/jobs"]:
        first.mkdir(folder)
    first.create(f"{t}/queues/jobs/dequeue/m")
    leave(first)
    second = attach(server, "view=team")
    second.mkdir(f"{t}/queues/results")
    second.create(
        f"{t}/queues/results/enqueue/r", second.read(second.open(f"{t}/queues/jobs/dequeue/m"))
    )
    leave(second)
    assert sh.messages("results") == []
    attach(server, "view=team").create("transactions/commit/t")
    assert (sh.messages("results"), sh.messages("jobs")) == ([("job", 1)], [])
    assert sh.json("claims") == []


def test_views_see_nothing_of_each_other_and_a_private_one_rolls_back(sh, server):
    sh("printf job | lq enqueue q")
    owner = attach(server)
    owner.create("queues/q/dequeue/m")
    owner.create("queues/q/enqueue/m", b"draft")
    owner.mkdir("transactions/t")
    assert owner.list("queues/q/enqueue") == owner.list("queues/q/dequeue") == ["m"]
    for other in [attach(server), attach(server, "view=team")]:
        assert other.list("queues/q/enqueue") == other.list("queues/q/dequeue") == []
        assert other.list("transactions") == ["commit", "rollback"]
        for path in ["queues/q/commit/m", "queues/q/rollback/m", "transactions/commit/t"]:
            with refused(errno.ENOENT):
                other.create(path)
    owner.socket.close()
    eventually(lambda: sh.messages("q") == [("job", 2)])


def test_a_claim_whose_lease_has_passed_to_another_commits_nothing(sh, server):
    sh("printf job | lq enqueue q; lq config q lease=50ms")
    late = attach(server)
    late.create("queues/q/dequeue/m")
    sh("lq config q lease=1h; lq dequeue q --wait 1m")
    late.create("queues/q/enqueue/m", b"result")
    with refused(errno.ESTALE):
        late.create("queues/q/commit/m")
    assert sh.messages("q") == []


def test_a_wait_is_overtaken_and_flushed(watched):
    client = attach(watched)
    client.send(frame(ninep.READ, reading(client.open("queues/q/wait")), tag=7))
    assert client.list("queues") == ["q"]
    client.send(frame(ninep.FLUSH, struct.pack("<H", 7), tag=8))
    assert client.receive() == (ninep.LERROR, 7, u32(errno.EINTR))
    assert client.receive() == (ninep.FLUSH + 1, 8, b"")


def test_a_second_version_aborts_requests_frees_fids_and_rolls_back(sh, server):
    sh("printf job | lq enqueue q; lq config idle lease=1h")
    client = attach(server)
    claim = client.create("queues/q/dequeue/m")
    client.send(frame(ninep.READ, reading(client.open("queues/idle/wait")), tag=7))
    client.list("queues")
    client.greet()
    with refused(errno.EBADF):
        client.read(claim)
    eventually(lambda: sh.messages("q") == [("job", 2)])
    assert client.attach().list("queues/q/dequeue") == []


def test_requests_behind_a_second_version_belong_to_the_new_session(sh, serve):
    sh("echo secret > token")
    client = attach(serve("--token-file", sh.folder / "token"), "token=secret")

    def session(aname):
        version = frame(ninep.VERSION, u32(ninep.MSIZE) + string("9P2000"))
        return version + frame(ninep.ATTACH, u32(0, ninep.NO_FID) + string("") + string(aname))

    client.send(session("token=secret") * 3 + session(""))
    answers = [client.receive() for _ in range(8)]
    assert [kind - 1 for kind, _, _ in answers[:6]] == [ninep.VERSION, ninep.ATTACH] * 3
    assert answers[7][2] == string("Permission denied")


def test_sigterm_ends_waits_and_rolls_back(sh, server):
    sh("printf job | lq enqueue q; lq config idle lease=1h")
    client = attach(server, "view=team")
    client.create("queues/q/dequeue/m")
    client.send(frame(ninep.READ, reading(client.open("queues/idle/wait")), tag=7))
    client.list("queues")
    server.process.terminate()
    assert client.receive() == (ninep.LERROR, 7, u32(errno.EINTR))
    assert server.process.wait(PATIENCE) == 0
    assert sh.messages("q") == [("job", 2)]


def test_the_default_socket_is_private_and_replaced_only_if_its_server_has_died(sh):
    path = sh.folder / "store/lq.sock"
    for ending in [signal.SIGKILL, signal.SIGTERM]:
        sh(": > log")
        process = sh.start("lq serve")
        sh.await_text("log", f"mount -t 9p -o trans=unix,version=9p2000.L '{path}' /mnt")
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        sh.fails("lq serve", 1, "in use")
        sh("lq --store unix:store/lq.sock ls")
        process.send_signal(ending)
        process.wait(PATIENCE)
    assert not path.exists()
    sh.fails("lq --store unix:store/lq.sock ls", 75, "is `lq serve` listening")


def test_tcp_needs_a_token_or_an_explicit_waiver(sh):
    sh.fails("lq serve --listen tcp://127.0.0.1:0", 2, "--no-auth")
    sh.fails("lq serve --listen spool", 2, "unix:PATH")
    sh.fails("echo > token; lq serve --token-file token", 1, "one word")
    sh.fails("lq serve --token-file missing", 1, "missing")
    sh.fails("echo keep > file; lq serve --listen unix:file", 1, "in use")
    assert sh.read("file") == "keep\n"


@pytest.mark.parametrize(
    "aname", ["", "view=x", "token=", "token=secre", "token=secrets", "secret"]
)
def test_a_wrong_or_missing_token_reaches_nothing(sh, serve, aname):
    sh(r"printf '\xef\xbb\xbfsecret\r\n' > token")
    server = serve("--token-file", sh.folder / "token")
    assert attach(server, "view=x:token=secret").list("queues") == []
    client = Connection(server).greet()
    with refused(errno.EACCES):
        client.attach(aname)
    # With fields of zeros, some length fits each request, and names the fid of the failed attach.
    kinds = [kind for kind in range(0, 128, 2) if kind not in (ninep.VERSION, ninep.FLUSH)]
    for kind in kinds:
        client.send(b"".join(frame(kind, bytes(length)) for length in range(64)))
        assert {client.receive()[0] for _ in range(64)} == {ninep.LERROR}
    assert not server.logged("secret")


def test_a_program_gives_its_token_in_the_environment(sh, serve):
    sh("echo secret > token")
    lq = f"lq --store {serve('--token-file', sh.folder / 'token').location}"
    sh.fails(f"{lq} ls", 1, "LQ_TOKEN")
    sh.fails(f"LQ_TOKEN=guess {lq} ls", 1, "LQ_TOKEN")
    sh(f"LQ_TOKEN=$'secret\\r\\n' {lq} ls")


def test_requests_out_of_order_are_refused(watched):
    client = Connection(watched)
    client.send(frame(ninep.ATTACH, u32(0, ninep.NO_FID) + string("") + string("")))
    assert client.receive()[2] == string("Protocol error")
    with refused(errno.EBADF):
        client.greet().walk("queues")
    client.attach()
    with refused(errno.EBADF):
        client.attach()
    with refused(errno.EBADF):
        client.read(client.walk("queues/q/status"))
    with refused(errno.EBADF):
        client.write(client.open("queues/q/config"), b"paused=yes")
    with refused(errno.EPROTO):
        client.call(ninep.VERSION, u32(1) + string("9P2000.L"))
    wait = frame(ninep.READ, reading(client.open("queues/q/wait")), tag=7)
    client.send(wait + wait)
    client.await_hang_up()


@pytest.mark.parametrize("size", [0, 6, ninep.MSIZE + 1, 2**32 - 1])
def test_a_message_of_an_impossible_size_ends_the_connection(watched, size):
    client = attach(watched)
    client.send(struct.pack("<IBH", size, ninep.WRITE, 1))
    client.await_hang_up()


def test_a_truncated_message_does_nothing(sh, watched):
    client = attach(watched)
    client.create("queues/q/enqueue/m", b"half")
    commit = u32(client.walk("queues/q/commit")) + string("m") + u32(0, 0, 0)
    with refused(errno.EINVAL):
        client.call(ninep.LCREATE, commit[:-1])
    client.send(frame(ninep.LCREATE, commit)[:-1])
    client.socket.shutdown(socket.SHUT_WR)
    client.await_hang_up()
    assert sh.messages("q") == []


def test_no_name_leads_out_of_the_tree(watched):
    client = attach(watched)
    assert client.list("../../queues/../..") == client.list("")
    with pytest.raises(FileNotFoundError):
        client.walk("../store")
    for name in ["../x", "a\0b", ""]:
        with refused(errno.EINVAL):
            client.call(ninep.MKDIR, u32(client.walk("queues")) + string(name) + u32(0, 0))


@pytest.mark.parametrize("offset", [2**28, 2**63, 2**64 - 1])
def test_a_huge_offset_costs_nothing(watched, offset):
    client = attach(watched)
    draft = client.create("queues/q/enqueue/m", b"x")
    with refused(errno.EFBIG):
        client.write(draft, b"xx", offset)
    with refused(errno.ESPIPE):
        client.write(client.open("rpc", os.O_RDWR), b"xx", offset)
    assert client.read(draft, offset) == client.read(client.open("queues/q/status"), offset) == b""
    assert client.call(ninep.READDIR, reading(client.open("queues"), offset)) == u32(0)


def test_a_client_that_never_reads_is_stalled_and_then_dropped(sh, serve):
    sh("lq config q lease=1h")
    server = serve("--no-auth", "--heartbeat", "500ms")
    client = attach(server)
    read = reading(client.create("queues/q/enqueue/m", bytes(100_000)))
    client.send(b"".join(frame(ninep.READ, read, tag) for tag in range(3000)))
    sh(f"echo x | lq --store {server.location} enqueue q")
    with pytest.raises(ConnectionError):
        while True:
            client.send(frame(ninep.READ, read, 3000) * 1000)
    assert status(server, "VmHWM") < 100_000


def test_a_stranger_who_never_attaches_is_dropped(serve):
    server = serve("--no-auth", "--heartbeat", "100ms")
    mounted, stranger = attach(server), Connection(server).greet()
    stranger.await_hang_up()
    assert mounted.list("queues") == []


def test_fids_and_views_are_bounded(watched):
    client = attach(watched)

    def outcomes(kind, requests):
        client.send(b"".join(frame(kind, fields, tag) for tag, fields in enumerate(requests)))
        return {it[2] for it in (client.receive() for _ in requests) if it[0] == ninep.LERROR}

    def attaches(fids, aname):
        fields = [u32(n, ninep.NO_FID) + string("") + string(aname.format(n)) for n in fids]
        return outcomes(ninep.ATTACH, fields)

    assert attaches(range(1, 1025), "view={}") == set()
    assert attaches([1025], "view={}") == {u32(errno.EUSERS)}
    for first in range(1025, 65536, 4096):
        assert attaches(range(first, min(first + 4096, 65536)), "") == set()
    assert attaches([65536], "") == {u32(errno.EMFILE)}


def test_connections_are_bounded(serve):
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    server = serve("--no-auth")
    with contextlib.ExitStack() as stack:
        # To wait for each answer in turn would be slow on a busy machine.
        opening = frame(ninep.VERSION, u32(ninep.MSIZE) + string("9P2000.L"))
        opening += frame(ninep.ATTACH, u32(0, ninep.NO_FID) + string("") + string("") + u32(0))
        clients = []
        for _ in range(4096):
            stack.enter_context((last := Connection(server)).socket)
            last.send(opening)
            clients.append(last)
        for client in clients:
            assert [client.receive()[0] for _ in range(2)] == [ninep.VERSION + 1, ninep.ATTACH + 1]
        with pytest.raises(ConnectionError):
            attach(server)
        assert server.logged("there are 4096 connections")
        assert last.list("queues") == []
        last.socket.close()

        def is_admitted():
            with contextlib.suppress(ConnectionError):
                return attach(server)

        eventually(is_admitted)


def test_requests_in_progress_are_bounded(sh, server):
    sh("lq config q lease=1h")
    client = attach(server)
    wait = reading(client.open("queues/q/wait"))
    client.send(b"".join(frame(ninep.READ, wait, tag) for tag in range(1025)))
    assert client.receive() == (ninep.LERROR, 1024, u32(errno.EAGAIN))
    sh("echo x | lq enqueue q")
    answers = sorted(client.receive() for _ in range(1024))
    assert answers == [(ninep.READ + 1, tag, u32(0)) for tag in range(1024)]


def test_a_message_is_bounded_and_a_strangers_more_so(watched):
    # In a write and in an attach alike, 23 bytes are fixed.
    client = Connection(watched)
    assert client.call(ninep.VERSION, u32(2**20) + string("9P2000.L"))[:4] == u32(512 << 10)
    draft = client.attach().create("queues/q/enqueue/m")
    client.write(draft, bytes((512 << 10) - 23))
    with pytest.raises(ConnectionError):
        client.write(draft, bytes((512 << 10) - 22))

    Connection(watched).greet().attach(":" * ((8 << 10) - 23))
    with pytest.raises(ConnectionError):
        Connection(watched).greet().attach(":" * ((8 << 10) - 22))


def test_a_name_is_bounded(sh, watched):
    longest, client = "é" * 127 + "k", attach(watched)
    sh(f"lq table put x {longest} near; lq table put x {longest}k far")
    assert client.list("tables/x") == [longest]
    assert client.read(client.open(f"tables/x/{longest}")) == b"near"
    client.create(f"queues/q/enqueue/{longest}")
    client.create(f"queues/q/commit/{longest}")
    with refused(errno.ENAMETOOLONG):
        client.create(f"queues/q/enqueue/{longest}k")


def test_noise_in_the_rpc_file_gets_an_answer(watched):
    client, rng = attach(watched), random.Random(6)
    rpc = client.open("rpc", os.O_RDWR)
    client.write(rpc, b"\x02\x00")
    assert b"use the same version" in client.read(rpc)
    # The calls that can wait would do so.
    calls = [call for call in range(2, 30) if call not in (9, 11, 12)]
    words = [b"\0", b"\0", b"\1", b"\1z", b"\2", b"\xff" * 9 + b"\1"]
    for _ in range(3000):
        client.write(rpc, bytes([1, rng.choice(calls)]) + b"".join(rng.choices(words, k=12)))
        assert client.read(rpc)


def test_noise_on_the_wire_gets_an_answer(watched):
    client, rng = attach(watched), random.Random(9)
    client.mkdir("transactions/t")
    for path in ["queues", "transactions/t", "transactions/t/tables/x", "transactions/commit"]:
        client.walk(path)
    words = [u32(0), u32(0), u32(1), u32(4), u32(2**32 - 1), string("t"), string(".."), b"\1\0"]
    kinds = [12, 14, 20, 24, 26, 40, 72, 74, 76, 110, 112, 114, 116, 118, 124]
    for _ in range(5000):
        fields = u32(rng.randrange(6)) + b"".join(rng.choices(words, k=rng.randrange(6)))
        with contextlib.suppress(OSError):
            client.call(rng.choice(kinds), fields)
    assert "queues" in client.list("")
