"""A cluster of three loses the queue's leader, again and again, while messages cross it."""

import signal

from conftest import Remote
from rabbit import Cluster
from servers import eventually

MESSAGES = 80_000


def leader_of(queue, nodes):
    def ask():
        name = f'rabbit_misc:r(<<"/">>, queue, <<"{queue}">>)'
        members = f"ra:members(amqqueue:get_pid(element(2, rabbit_amqqueue:lookup({name}))))"
        answer = nodes[0].evaluate(
            f"case {members} of {{ok, [_, _, _], {{_, L}}}} -> L; _ -> no end"
        )
        return next((node for node in nodes if node.name in answer), None)

    return eventually(ask)


def test_a_bridge_that_first_sends_during_an_election_finds_the_new_leader(tmp_path, here):
    with Cluster(tmp_path, size=3) as cluster:
        leader, follower, voter = cluster.nodes
        Remote(leader, "jobs").declare()
        assert leader_of("jobs", cluster.nodes) is leader
        here.lq("config", "jobs", "max_attempts=0", "max_backoff=1s")
        sender = here.bridge(follower.address, "--out", "jobs")
        voter.process.send_signal(signal.SIGSTOP)
        leader.kill()
        sent = here.fill("jobs", 10)
        sender.await_log("declined")
        voter.process.send_signal(signal.SIGCONT)
        here.await_count("jobs", 0)
        assert sorted(Remote(follower, "jobs").bodies(10)) == sent


def test_nothing_is_lost_with_the_leader(tmp_path, here, there):
    with Cluster(tmp_path, size=3) as cluster:
        nodes = cluster.nodes
        addresses = [node.address for node in nodes]
        sent = here.fill("jobs", MESSAGES)
        # One starts on the leader, and so loses its connection too. The other keeps its own.
        sender = here.bridge(*addresses, "--out", "jobs")
        receiver = there.bridge(*reversed(addresses), "--in", "jobs", "--prefetch", "0")

        def await_traffic():
            left, arrived = here.count("jobs"), there.count("jobs")
            here.await_fewer("jobs", left - 3000)
            there.await_more("jobs", arrived + 3000)

        for is_last in [False, False, True]:
            await_traffic()
            leader = leader_of("jobs", nodes)
            leader.kill()
            assert here.count("jobs") > 0, "it was over before the kill"
            await_traffic()
            assert leader_of("jobs", [node for node in nodes if node is not leader])
            if not is_last:
                here.lq("config", "jobs", "paused=yes")
                leader.start()
                here.lq("config", "jobs", "paused=no")

        there.await_more("jobs", MESSAGES - 1)
        here.await_count("jobs", 0)
        sender.stop()
        receiver.stop()
        assert sorted(there.drain("jobs"), key=int) == sent
