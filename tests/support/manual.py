"""The examples in the manual, for the tests that run them."""

import re

from servers import ROOT


def examples(page):
    """The page's bash blocks, as one script. (tests/cli runs the sh blocks.)"""
    blocks = re.findall(r"^```bash\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.M | re.S)
    assert blocks
    return "".join(blocks)
