"""Shell scripts that use `lq`, and that cannot outlive a test."""

import json
import os
import signal
import subprocess
from collections import namedtuple

from servers import LQ, PATIENCE, UNPACKED, eventually

Ended = namedtuple("Ended", "returncode stdout stderr")


class Shell:
    """Runs scripts in a folder, whose store is the default one."""

    def __init__(self, folder):
        self.folder, self.started = folder, []
        path = f"{LQ.parent}:{os.environ['PATH']}:{UNPACKED}/usr/bin:{UNPACKED}/usr/sbin"
        self.env = {"PATH": path, "LQ_STORE": f"{folder}/store", "TMPDIR": str(folder)}
        self.env["PYTHONPATH"] = os.environ.get("PYTHONPATH", "")

    def popen(self, script, **options):
        # `nohup` and a shell's `&` ignore these signals, and the script would inherit that.
        command = ["/usr/bin/env", "--default-signal=HUP,INT,QUIT", "bash", "-ec", script]
        stdin = subprocess.DEVNULL
        options |= {"cwd": self.folder, "env": self.env, "start_new_session": True}
        self.started.append(subprocess.Popen(command, stdin=stdin, text=True, **options))
        return self.started[-1]

    def start(self, command):
        """Its stderr goes to the file `log`."""
        return self.popen(f"exec {command} 2>>log")

    def run(self, script, timeout=PATIENCE):
        process = self.popen(script, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        stdout, stderr = process.communicate(timeout=timeout)
        return Ended(process.returncode, stdout, stderr)

    def __call__(self, script, timeout=PATIENCE):
        status, stdout, stderr = self.run(script, timeout)
        assert status == 0, stdout + stderr
        return stdout

    def fails(self, script, status, cause):
        actual, _, stderr = self.run(script)
        assert actual == status and cause in stderr, stderr

    def json(self, command):
        return json.loads(self(f"lq {command} --json"))

    def messages(self, queue):
        return [(it["body"], it["attempt"]) for it in self.json(f"peek {queue} --limit 1000")]

    def read(self, name):
        return path.read_text() if (path := self.folder / name).exists() else ""

    def await_text(self, name, text):
        eventually(lambda: text in self.read(name))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.started:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
