"""Real servers for the tests in Python: `lq serve`, `lq web`, and an sshd that needs no root."""

import contextlib
import http.client
import json
import os
import re
import shlex
import socket
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
STAGE = Path(os.environ.get("LQ_STAGE", ROOT / "target/stage-debug"))
LQ = STAGE / "bin/lq"
# Where `make test-servers` puts the programs that it would not do to install.
UNPACKED = STAGE.parent / "unpacked"
PATIENCE = 60


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.002)
    return outcome


class Daemon:
    """A process that has logged `greeting`, and that cannot outlive a `with`."""

    def __init__(self, command, log, greeting):
        self.command, self.log, self.greeting = command, log, greeting
        self.start()

    def start(self):
        with self.log.open("w") as log:
            self.process = subprocess.Popen(self.command, stdin=subprocess.DEVNULL, stderr=log)
        eventually(lambda: self.process.poll() is not None or self.logged(self.greeting))
        assert self.process.poll() is None, self.log.read_text()

    def logged(self, pattern):
        return re.search(pattern, self.log.read_text())

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


class Server(Daemon):
    """`lq serve` on the store in `folder`."""

    def __init__(self, folder, listen, *flags, lq=LQ):
        command = [lq, "--store", folder / "store", "serve", *flags, "--listen", listen]
        super().__init__(command, folder / "serve.log", r"listening on (.*)\n.*mount it")
        # A restart gets the same port.
        self.location = self.command[-1] = self.logged(self.greeting)[1]


class Sshd(Daemon):
    """Lets `ssh` log in to any host name, which all lead to one account whose home is `home`.

    In namespaces of its own it is an ordinary user, and sees none of the machine's accounts.
    """

    def __init__(self, folder):
        self.home = folder / "home"
        (self.home / "bin").mkdir(parents=True)
        for key in ["host_key", "user_key"]:
            subprocess.run(
                ["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", folder / key], check=True
            )
        with socket.create_server(("127.0.0.1", 0)) as vacancy:
            self.port = vacancy.getsockname()[1]
        path = f"{self.home}/bin:{LQ.parent}:/usr/bin:/bin"
        (folder / "passwd").write_text(f"tester:*:1000:1000::{self.home}:/bin/sh\n")
        (folder / "known_hosts").write_text("test " + (folder / "host_key.pub").read_text())
        (folder / "sshd_config").write_text(
            f"ListenAddress 127.0.0.1:{self.port}\nHostKey {folder}/host_key\nPidFile none\n"
            f"AuthorizedKeysFile {folder}/user_key.pub\nStrictModes no\nPermitUserRC no\n"
            f"PasswordAuthentication no\nSetEnv PATH={path}\n"
        )
        (folder / "ssh_config").write_text(
            f"HostName 127.0.0.1\nPort {self.port}\nUser tester\nIdentityFile {folder}/user_key\n"
            f"IdentityAgent none\nHostKeyAlias test\nUserKnownHostsFile {folder}/known_hosts\n"
            "BatchMode yes\nKexAlgorithms curve25519-sha256\n"
        )
        self.ssh = self.home / "bin/ssh"
        config = shlex.quote(f"{folder}/ssh_config")
        self.ssh.write_text(f'#!/bin/sh\nexec /usr/bin/ssh -F {config} "$@"\n')
        self.ssh.chmod(0o755)
        become_user = 'mount --bind "$0" /etc/passwd && exec unshare --map-user=1000 "$@"'
        command = ["unshare", "--map-root-user", "--mount", "sh", "-c", become_user]
        command += [folder / "passwd", "--map-group=1000", UNPACKED / "usr/sbin/sshd"]
        command += ["-Def", folder / "sshd_config"]
        super().__init__(command, folder / "sshd.log", "Server listening")


class Web(Daemon):
    """`lq web` on the store at `location`, with a token that has all the awkward characters."""

    TOKEN = "t+/=;&%\"<'#"

    def __init__(self, folder, location, *flags):
        (folder / "token").write_text(self.TOKEN + "\r\n")
        command = ["sh", "-c", 'exec "$@" >&2', "sh", LQ, "--store", location, "web", *flags]
        command += ["--token-file", folder / "token", "--listen", "127.0.0.1:0"]
        super().__init__(command, folder / "web.log", r"http://(127.0.0.1:(\d+))/\n")
        # A restart gets the same port.
        self.command[-1], port = self.logged(self.greeting).groups()
        self.address, self.port = f"http://{self.command[-1]}", int(port)

    def request(self, method, path, body=None, **headers):
        """A header that is None is not sent. The reply has `body`."""
        headers = {"Authorization": f"Bearer {self.TOKEN}"} | headers
        headers = {name: value for name, value in headers.items() if value is not None}
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        with contextlib.closing(connection):
            connection.request(method, path, body, headers)
            reply = connection.getresponse()
            reply.body = reply.read()
        return reply

    def get(self, path):
        return self.answer(self.request("GET", f"/api{path}"))

    def post(self, path, **body):
        return self.answer(self.request("POST", f"/api{path}", json.dumps(body)))

    @staticmethod
    def answer(reply):
        assert reply.status == 200, reply.body
        return json.loads(reply.body)
