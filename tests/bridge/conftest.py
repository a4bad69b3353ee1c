import contextlib
import json
import os
import secrets
import signal
import subprocess
import time

import pika
import pytest
from network import Network
from rabbit import MORTAL, QUORUM, Cluster
from servers import LQ, PATIENCE, Daemon, eventually


class Machine:
    """A store, and the `lq` commands that run on it."""

    def __init__(self, folder, stack):
        folder.mkdir()
        self.folder, self.stack, self.bridges = folder, stack, 0
        self.env = {"PATH": f"{LQ.parent}:{os.environ['PATH']}", "LQ_STORE": f"{folder}/store"}

    def run(self, *arguments, stdin=b"", **env):
        options = {"env": self.env | env, "timeout": 3 * PATIENCE, "capture_output": True}
        return subprocess.run([LQ, *arguments], input=stdin, **options)

    def lq(self, *arguments, stdin=b""):
        done = self.run(*arguments, stdin=stdin)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def shell(self, script, **env):
        options = {"cwd": self.folder, "env": self.env | env, "start_new_session": True}
        with subprocess.Popen(["bash", "-ec", script], stdout=subprocess.PIPE, **options) as shell:
            try:
                output = shell.communicate(timeout=PATIENCE)[0]
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(shell.pid, signal.SIGKILL)
        assert shell.returncode == 0
        return output

    def bridge(self, *arguments, **env):
        self.bridges += 1
        settings = [f"{name}={value}" for name, value in (self.env | env).items()]
        command = [*MORTAL, "env", "-i", *settings, LQ, "bridge", *arguments]
        log = self.folder / f"bridge{self.bridges}.log"
        return self.stack.enter_context(Bridge(command, log, "connected to"))

    def fill(self, queue, count):
        """Enqueues that many numbers, and returns them."""
        bodies = [b"%d" % number for number in range(count)]
        self.lq("enqueue", queue, "--lines", stdin=b"\n".join(bodies))
        return bodies

    def drain(self, queue):
        return self.lq("dequeue", queue, "--all", "--lines").split()

    def peek(self, queue):
        return json.loads(self.lq("peek", queue, "--limit", "1000", "--json"))

    def count(self, queue):
        rows = [row for row in json.loads(self.lq("ls", "--json")) if row["name"] == queue]
        return sum(row["ready"] + row["claimed"] + row["delayed"] for row in rows)

    def await_count(self, queue, count):
        eventually(lambda: self.count(queue) == count)

    def await_fewer(self, queue, count):
        await_progress(lambda: -self.count(queue), -count)

    def await_more(self, queue, count):
        await_progress(lambda: self.count(queue), count)


def await_progress(measure, goal):
    """Waits for as long as `measure` keeps growing, and seldom looks, to leave the cores to it."""
    best, deadline = None, 0
    while (reached := measure()) <= goal:
        if best is None or reached > best:
            best, deadline = reached, time.monotonic() + PATIENCE
        assert time.monotonic() < deadline, f"stuck at {abs(reached)}"
        time.sleep(0.1)


class Bridge(Daemon):
    def await_log(self, pattern):
        eventually(lambda: self.logged(pattern))

    def stop(self):
        self.process.terminate()
        assert self.process.wait(PATIENCE) == 0, self.log.read_text()


class Remote:
    """A queue of the broker's, as pika sees it."""

    def __init__(self, node, name):
        self.node, self.name = node, name

    @contextlib.contextmanager
    def channel(self):
        with self.node.connect() as connection:
            yield connection.channel()

    def declare(self, arguments=QUORUM):
        with self.channel() as channel:
            channel.queue_declare(self.name, durable=True, arguments=arguments)

    def delete(self):
        with self.channel() as channel:
            channel.queue_delete(self.name)

    def publish(self, *bodies, **properties):
        with self.channel() as channel:
            channel.confirm_delivery()
            for body in bodies:
                channel.basic_publish("", self.name, body, pika.BasicProperties(**properties), True)

    def take(self, count):
        """Consumes that many, and returns the properties and body of each."""
        taken = []
        with self.channel() as channel:
            for method, properties, body in channel.consume(self.name, inactivity_timeout=PATIENCE):
                assert method, f"only {len(taken)} came"
                channel.basic_ack(method.delivery_tag)
                taken.append((properties, body))
                if len(taken) == count:
                    return taken

    def bodies(self, count):
        return [body for _, body in self.take(count)]

    def await_state(self, ready, consumers=0):
        with self.channel() as channel:

            def state():
                queue = channel.queue_declare(self.name, passive=True).method
                return queue.message_count, queue.consumer_count

            eventually(lambda: state() == (ready, consumers))

    def dead(self):
        return Remote(self.node, f"{self.name}.dead")


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("rabbitmq")) as cluster:
        yield cluster.nodes[0]


@pytest.fixture
def remote(broker):
    return Remote(broker, f"q-{secrets.token_hex(4)}")


@pytest.fixture
def here(tmp_path):
    with contextlib.ExitStack() as stack:
        yield Machine(tmp_path / "here", stack)


@pytest.fixture
def there(tmp_path):
    with contextlib.ExitStack() as stack:
        yield Machine(tmp_path / "there", stack)


@pytest.fixture
def network(broker):
    with contextlib.closing(Network(broker.address)) as network:
        yield network
