"""Nothing is lost, and one store sees nothing twice, whatever fails and whenever."""

from servers import Server, eventually

ACK = bytes([0, 60, 0, 80])


def test_a_message_stays_until_the_broker_confirms_it(remote, network, here):
    bridge = here.bridge(network.location, "--out", f"out={remote.name}")
    assert here.fill("out", 1) == remote.bodies(1)
    here.await_count("out", 0)
    network.loses = {"requests"}
    here.lq("enqueue", "out", stdin=b"in flight")
    eventually(lambda: b"in flight" in network.lost)
    bridge.stop()
    assert [(it["body"], it["attempt"]) for it in here.peek("out")] == [("in flight", 1)]


def test_a_lost_confirm_repeats_a_message_and_the_store_drops_it(
    broker, remote, network, here, there
):
    here.bridge(network.location, "--out", f"out={remote.name}")
    assert here.fill("out", 1) == remote.bodies(1)
    here.await_count("out", 0)
    network.loses = {"answers"}
    sent = here.fill("out", 10)
    remote.await_state(ready=10)
    network.cut()
    remote.await_state(ready=20)
    remote.publish(b"end")
    there.bridge(broker.address, "--in", f"in={remote.name}")
    eventually(lambda: "end" in [it["body"] for it in there.peek("in")])
    assert there.drain("in") == [*sent, b"end"]


def test_a_redelivery_is_dropped_even_if_the_first_was_consumed(remote, network, here):
    here.bridge(network.location, "--in", f"in={remote.name}")
    remote.await_state(ready=0, consumers=1)
    network.loses = {"requests"}
    remote.publish(b"once", message_id="1")
    assert here.lq("dequeue", "in", "--wait=1m") == b"once"
    eventually(lambda: ACK in network.lost)
    network.close()
    remote.await_state(ready=1)
    remote.publish(b"end")
    here.bridge(remote.node.address, "--in", f"in={remote.name}")
    assert here.lq("dequeue", "in", "--wait=1m") == b"end"


def test_a_delivery_is_not_acknowledged_until_the_store_has_it(broker, remote, here):
    here.lq("config", "in", "max_length=2")
    bridge = here.bridge(broker.address, "--in", f"in={remote.name}")
    remote.await_state(ready=0, consumers=1)
    local = here.fill("in", 2)
    remote.publish(b"waits")
    bridge.await_log("max_length is 2")
    bridge.kill()
    remote.await_state(ready=1)
    bridge.start()
    assert [here.lq("dequeue", "in", "--wait=1m") for _ in range(3)] == [*local, b"waits"]


def test_a_full_machine_leaves_nothing_unacknowledged(broker, remote, here):
    remote.declare()
    remote.publish(*[b"job"] * 10)
    bridge = here.bridge(broker.address, "--in", f"in={remote.name}", "--prefetch", "1")
    remote.await_state(ready=9, consumers=0)
    assert len(remote.take(9)) == 9
    bridge.stop()
    remote.await_state(ready=0)
    assert here.count("in") == 1


def test_a_queue_that_is_deleted_is_declared_again(broker, remote, here, there):
    sender = here.bridge(broker.address, "--out", f"out={remote.name}")
    remote.delete()
    sent = here.fill("out", 50)
    sender.await_log("(?s)is gone.*connected")
    assert remote.bodies(50) == sent
    receiver = there.bridge(broker.address, "--in", f"in={remote.name}")
    remote.await_state(ready=0, consumers=1)
    remote.delete()
    receiver.await_log("(?s)is gone.*connected")
    remote.publish(b"again")
    assert there.lq("dequeue", "in", "--wait=1m") == b"again"


def test_a_silent_node_is_left_for_the_next(broker, remote, network, here):
    routes = ["--out", f"out={remote.name}", "--in", f"in={remote.name}"]
    bridge = here.bridge(f"{network.location}?heartbeat=1", broker.address, *routes)
    remote.await_state(ready=0, consumers=1)
    network.loses = {"requests", "answers"}
    sent = here.fill("out", 5)
    here.await_count("in", 5)
    assert sorted(here.drain("in")) == sent
    assert bridge.logged(f"--out .* connected to .*:{broker.port}")


def test_a_broker_short_of_memory_is_waited_for_and_drained(broker, remote, here):
    routes = ["--out", f"out={remote.name}", "--in", f"in={remote.name}.other"]
    bridge = here.bridge(broker.address, *routes)
    type(remote)(broker, f"{remote.name}.other").publish(*[b"job"] * 120)
    alarm = "{resource_limit, memory, node()}"
    broker.evaluate(f"rabbit_alarm:set_alarm({{{alarm}, []}})")
    try:
        eventually(lambda: broker.evaluate("rabbit_alarm:get_alarms()") != "[]")
        sent = here.fill("out", 5)
        bridge.await_log("short of memory or disk")
        assert here.lq("dequeue", "in", "--at-least=50", "--limit=50", "--wait=1m") == b"job" * 50
        assert here.lq("dequeue", "in", "--at-least=50", "--limit=50", "--wait=1m") == b"job" * 50
        here.await_count("in", 20)
        assert here.count("out") == 5
    finally:
        broker.evaluate(f"rabbit_alarm:clear_alarm({alarm})")
    assert remote.bodies(5) == sent


def test_a_served_store_can_restart_under_a_bridge(broker, remote, here):
    with Server(here.folder, "tcp://127.0.0.1:0", "--no-auth") as server:
        routes = ["--out", f"out={remote.name}", "--in", f"in={remote.name}"]
        bridge = here.bridge(broker.address, *routes, LQ_STORE=server.location)
        remote.await_state(ready=0, consumers=1)
        server.kill()
        here.lq("enqueue", "out", stdin=b"a")
        [sent] = here.peek("out")
        remote.publish(b"b")
        bridge.await_log("--in .*trying again")
        server.start()
        here.await_count("in", 2)
        first, second = here.peek("in")
        assert (first["body"], second["body"], second["id"]) == ("b", "a", sent["id"])


def test_100_000_messages_cross_while_everything_is_killed(broker, remote, here, there):
    sent = here.fill("out", 100_000)
    sender = here.bridge(broker.address, "--out", f"out={remote.name}")
    receiver = there.bridge(broker.address, "--in", f"in={remote.name}", "--prefetch", "0")
    for victims in [[sender], [receiver], [sender, receiver], [broker], [receiver], [sender]]:
        left, arrived = here.count("out"), there.count("in")
        here.await_fewer("out", left - 2000)
        there.await_more("in", arrived + 2000)
        for victim in victims:
            victim.kill()
        assert here.count("out") > 0, "it was over before the kill"
        for victim in victims:
            victim.start()
    there.await_more("in", len(sent) - 1)
    here.await_count("out", 0)
    remote.await_state(ready=0, consumers=1)
    sender.stop()
    receiver.stop()
    remote.await_state(ready=0)
    assert sorted(there.drain("in"), key=int) == sent
