"""Connecting, and what is said when that fails."""

import socket
import threading

import pytest
from rabbit import PASSWORD, QUORUM, USER, free_ports

WRONG = "hunter2"


def complaint(machine, status, *arguments, **env):
    done = machine.run("bridge", *arguments, **env)
    said = (done.stdout + done.stderr).decode()
    assert done.returncode == status, said
    assert PASSWORD not in said and WRONG not in said
    return said


def test_the_password_can_come_from_the_environment_and_is_not_logged(broker, remote, here):
    address = f" AMQP://{USER}@127.0.0.1:{broker.port}/"
    bridge = here.bridge(address, "--out", remote.name, LQ_AMQP_PASSWORD=f"{PASSWORD}\r")
    assert here.fill(remote.name, 1) == remote.bodies(1)
    bridge.stop()
    assert not bridge.logged(PASSWORD)
    here.bridge(broker.address, "--out", remote.name, LQ_AMQP_PASSWORD=WRONG).stop()


def test_tls_carries_messages_to_a_broker_that_is_trusted_and_to_no_other(broker, remote, here):
    address = f"amqps://{USER}:{PASSWORD}@127.0.0.1:{broker.tls_port}"
    route, trust = ["--out", f"out={remote.name}"], {"SSL_CERT_FILE": broker.cluster.certificate}
    assert "UnknownIssuer" in complaint(here, 75, address, *route)
    by_name = address.replace("127.0.0.1", "localhost")
    assert 'not valid for name "localhost"' in complaint(here, 75, by_name, *route, **trust)
    assert "no-such.pem" in complaint(here, 75, address, *route, SSL_CERT_FILE="no-such.pem")
    here.bridge(address, *route, "--in", f"in={remote.name}", **trust)
    here.lq("enqueue", "out", stdin=(body := bytes(range(256)) * 2000))
    assert here.lq("dequeue", "in", "--wait=1m") == body


def test_a_wrong_login_is_named(broker, here):
    said = complaint(here, 1, broker.address.replace(PASSWORD, WRONG), "--out", "q")
    assert (
        f"amqp://{USER}@127.0.0.1:{broker.port}: the broker refused this user name or pas" in said
    )
    assert "vhost nowhere not found" in complaint(here, 1, f"{broker.address}/nowhere", "--in", "q")


def test_each_address_that_fails_is_named(broker, here):
    [closed] = free_ports(1)
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        socket.create_server(("127.0.0.1", 0)) as web,
    ):
        kept = []

        def answer():
            kept.append(web.accept()[0])
            kept[0].sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

        threading.Thread(target=answer, daemon=True).start()
        causes = {
            closed: "Connection refused",
            silent.getsockname()[1]: "no answer in 1s",
            web.getsockname()[1]: "what it sent is not AMQP",
            broker.tls_port: "it expects TLS",
        }
        addresses = [f"amqp://u:{WRONG}@127.0.0.1:{it}?connection_timeout=1000" for it in causes]
        said = complaint(here, 75, *addresses, "--out", "q")
    for port, cause in causes.items():
        assert f"127.0.0.1:{port}: {cause}" in said


@pytest.mark.parametrize("arguments", [{}, {"x-message-ttl": 60000}, {"x-queue-type": "stream"}])
def test_a_queue_of_another_type_is_named(broker, remote, here, arguments):
    remote.declare(arguments)
    said = complaint(here, 1, broker.address, "--in", f"in={remote.name}")
    assert f'cannot use "{remote.name}" as a quorum queue' in said and "'x-queue-type'" in said


def test_a_quorum_queue_keeps_the_arguments_that_it_has(broker, remote, here):
    arguments = {"x-delivery-limit": 9, "x-dead-letter-exchange": "", "x-max-length": 1000}
    remote.declare(QUORUM | arguments | {"x-single-active-consumer": True})
    bridge = here.bridge(broker.address, "--out", remote.name)
    assert here.fill(remote.name, 2) == remote.bodies(2)
    assert not bridge.logged("assuming")


# The broker's complaint is cut in the key's type, in the key, and in the queue's name.
@pytest.mark.parametrize("length", [52, 61, 240])
def test_a_queue_with_a_long_name_and_a_dead_letter_key_is_used(broker, remote, here, length):
    remote.name = remote.name.ljust(length, "x")
    dead = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": remote.dead().name}
    remote.declare(QUORUM | dead)
    routes = ["--out", f"out={remote.name}", "--in", f"in={remote.name}"]
    bridge = here.bridge(broker.address, *routes)
    here.lq("enqueue", "out", stdin=b"job")
    assert here.lq("dequeue", "in", "--wait=1m") == b"job"
    assert bridge.logged("assuming that .* is a quorum queue: .* its arguments in full")


def test_a_long_name_does_not_hide_a_queue_of_another_type(broker, remote, here):
    remote.name = remote.name.ljust(240, "x")
    remote.declare({})
    assert "'x-queue-type'" in complaint(here, 1, broker.address, "--in", f"in={remote.name}")


def test_queues_that_exist_need_no_configure_permission(broker, remote, here):
    address = broker.address_without_configure()
    routes = ["--out", f"out={remote.name}", "--in", f"in={remote.name}"]
    assert "ACCESS_REFUSED" in complaint(here, 1, address, *routes)
    remote.declare()
    remote.dead().declare()
    bridge = here.bridge(address, *routes)
    remote.publish(b"bad", headers={"lq.priority": "high"})
    here.lq("enqueue", "out", stdin=b"job")
    assert here.lq("dequeue", "in", "--wait=1m") == b"job"
    assert remote.dead().bodies(1) == [b"bad"]
    assert bridge.logged("assuming that .* is a quorum queue: this user may not declare it")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("{}", "--out"),
        ("u:hunter2@{host} --in q", "starts with neither"),
        ("amqp://u:12/hunter2@{host} --in q", "write / as %2F"),
        ("amqp://u:hunter2@{host}x --in q", "invalid port"),
        ("{},{} --in q", "an argument of its own"),
        ("{} --in {}", "not an address"),
        ("--in q --prefetch {} {}", "takes a number"),
        ("{} --in q --out q", "already sent out"),
        ("{} --out q=a --out q=b", "already sent out"),
        ("{} --in q=", "cannot name a remote queue"),
        ("{} --in q=" + "r" * 251, "the limit is 250"),
        ("{} --in a/b", 'cannot contain "/"'),
        ("{} --in lq.runs", "reserved"),
    ],
)
def test_a_mistake_in_the_arguments_is_named(broker, here, arguments, cause):
    text = arguments.format(broker.address, broker.address, host=f"127.0.0.1:{broker.port}")
    assert cause in complaint(here, 2, *text.split())
