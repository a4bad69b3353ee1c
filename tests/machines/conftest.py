"""Stores on machines as they really are: cleaned up, contained, short of memory or of disk."""

import pytest
from shell import Shell


@pytest.fixture
def sh(tmp_path):
    with Shell(tmp_path) as sh:
        yield sh
