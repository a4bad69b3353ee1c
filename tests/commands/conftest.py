"""Commands as runs, through the real `lq`."""

import pytest
from shell import Shell


class Commands(Shell):
    def write(self, name, text):
        (self.folder / name).write_text(text)

    def show(self, id):
        return self.json(f"runs show {id}")

    def state(self, id):
        return self.show(id)["state"]

    def lines(self, name="effects"):
        return self.read(name).splitlines()


@pytest.fixture
def sh(tmp_path):
    with Commands(tmp_path) as sh:
        yield sh
