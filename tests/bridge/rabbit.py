"""Debian's RabbitMQ, run from where it was unpacked, with all that it listens on at 127.0.0.1."""

import contextlib
import secrets
import socket
import subprocess
import time
import warnings

import pika
from servers import PATIENCE, UNPACKED, eventually

ERLANG = UNPACKED / "usr/lib/erlang"
USER, PASSWORD = "ann", "open-sesame"
MAX_MESSAGE_BYTES = 2 << 20
QUORUM = {"x-queue-type": "quorum"}
# Even a test run that is killed leaves nothing behind.
MORTAL = ["setpriv", "--pdeathsig", "KILL"]


def free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [it.getsockname()[1] for it in sockets]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Cluster:
    """`size` nodes and their port mapper, none of which outlives a `with`."""

    def __init__(self, folder, size=1):
        self.folder, self.cookie = folder, secrets.token_hex()
        [self.programs] = ERLANG.glob("erts-*/bin")
        self.epmd_port, *ports = free_ports(1 + 3 * size)
        self.nodes = [Node(self, f"rabbit{at}", *ports[at::size]) for at in range(size)]
        self.certificate, self.key = folder / "certificate.pem", folder / "key.pem"

    def __enter__(self):
        request = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=mq"
        )
        request += " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
        files = ["-out", self.certificate, "-keyout", self.key]
        subprocess.run(request.split() + files, check=True, capture_output=True)
        with contextlib.ExitStack() as stack:
            where = ["-address", "127.0.0.1", "-port", str(self.epmd_port)]
            epmd = subprocess.Popen(
                [*MORTAL, self.programs / "epmd", *where], stderr=subprocess.DEVNULL
            )
            stack.callback(epmd.wait)
            stack.callback(epmd.kill)
            eventually(lambda: is_listening(self.epmd_port))
            for node in self.nodes:
                stack.callback(node.kill)
                node.start()
            self.cleanup = stack.pop_all()
        return self

    def __exit__(self, *_):
        self.cleanup.close()


class Node:
    def __init__(self, cluster, name, port, tls_port, peer_port):
        self.cluster, self.name, self.folder = cluster, f"{name}@localhost", cluster.folder / name
        self.port, self.tls_port, self.peer_port, self.process = port, tls_port, peer_port, None
        self.address = f"amqp://{USER}:{PASSWORD}@127.0.0.1:{port}"

    def settings(self):
        peers = enumerate(self.cluster.nodes, 1)
        return {
            "listeners.tcp.1": f"127.0.0.1:{self.port}",
            "listeners.ssl.1": f"127.0.0.1:{self.tls_port}",
            "ssl_options.certfile": self.cluster.certificate,
            "ssl_options.keyfile": self.cluster.key,
            "default_user": USER,
            "default_pass": PASSWORD,
            "max_message_size": MAX_MESSAGE_BYTES,
            "log.console": "true",
            "log.file": "false",
            "cluster_formation.peer_discovery_backend": "classic_config",
            **{f"cluster_formation.classic_config.nodes.{at}": it.name for at, it in peers},
        }

    def start(self):
        cluster, folder = self.cluster, self.folder
        folder.mkdir(exist_ok=True)
        lines = [f"{name} = {value}\n" for name, value in self.settings().items()]
        (folder / "rabbitmq.conf").write_text("".join(lines))
        [plugins] = UNPACKED.glob("usr/lib/rabbitmq/lib/*/plugins")
        # Debian's scripts know only the installed paths, so this does what they would.
        env = {
            "PATH": "/usr/bin:/bin",
            "HOME": folder,
            "LANG": "C.UTF-8",
            "ROOTDIR": ERLANG,
            "BINDIR": cluster.programs,
            "EMU": "beam",
            "PROGNAME": "erl",
            "ERL_LIBS": plugins,
            "ERL_EPMD_PORT": str(cluster.epmd_port),
            "ERL_FLAGS": "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
            "RABBITMQ_NODENAME": self.name,
            "RABBITMQ_DIST_PORT": str(self.peer_port),
            "RABBITMQ_CONFIG_FILE": folder / "rabbitmq.conf",
            "RABBITMQ_ADVANCED_CONFIG_FILE": folder / "advanced.config",
            "RABBITMQ_CONF_ENV_FILE": folder / "rabbitmq-env.conf",
            "RABBITMQ_ENABLED_PLUGINS_FILE": folder / "enabled_plugins",
            "RABBITMQ_PLUGINS_DIR": plugins,
            "RABBITMQ_MNESIA_BASE": folder / "data",
            "RABBITMQ_LOG_BASE": folder,
        }
        command = [*MORTAL, cluster.programs / "erlexec", "-noinput", "-setcookie", cluster.cookie]
        command += ["+sbwt", "none", "+sbwtdcpu", "none", "+sbwtdio", "none"]
        command += ["-boot", "start_sasl", "-s", "rabbit", "boot", "-syslog", "logger", "[]"]
        command += ["-syslog", "syslog_error_logger", "false"]
        command += ["-kernel", "prevent_overlapping_partitions", "false"]
        log = folder / "log"
        with log.open("w") as out:
            self.process = subprocess.Popen(command, env=env, cwd=folder, stdout=out, stderr=out)
        # Booting takes seconds of a core, so this looks seldom and waits long.
        deadline = time.monotonic() + 4 * PATIENCE
        while "startup complete" not in log.read_text():
            assert self.process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def evaluate(self, expression):
        """Runs Erlang in the node, as rabbitmqctl would, but in milliseconds."""
        command = [self.cluster.programs / "erl_call", "-address", f"127.0.0.1:{self.peer_port}"]
        command += ["-c", self.cluster.cookie, "-R", "-e"]
        output = subprocess.check_output(command, input=f"{expression}.\n", text=True)
        assert output.startswith("{ok, "), output
        return output.strip()[len("{ok, ") : -1]

    @contextlib.contextmanager
    def frame_max(self, size):
        """What the node offers to the connections that are made meanwhile."""
        usual = self.evaluate("element(2, application:get_env(rabbit, frame_max))")
        self.evaluate(f"application:set_env(rabbit, frame_max, {size})")
        try:
            yield
        finally:
            self.evaluate(f"application:set_env(rabbit, frame_max, {usual})")

    def address_without_configure(self):
        """That of a new user, who may read and write every queue, and declare none."""
        user = f"user-{secrets.token_hex(4)}"
        module, name, by = "rabbit_auth_backend_internal", f'<<"{user}">>', f'<<"{USER}">>'
        permissions = '<<"/">>, <<"^$">>, <<".*">>, <<".*">>'
        assert self.evaluate(f'{module}:add_user({name}, <<"{PASSWORD}">>, {by})') == "ok"
        assert self.evaluate(f"{module}:set_permissions({name}, {permissions}, {by})") == "ok"
        return f"amqp://{user}:{PASSWORD}@127.0.0.1:{self.port}"

    def connect(self):
        with warnings.catch_warnings():
            # It goes in pika 2, and is what most programs use.
            warnings.simplefilter("ignore", DeprecationWarning)
            return pika.BlockingConnection(pika.URLParameters(f"{self.address}?heartbeat=0"))
