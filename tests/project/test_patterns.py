"""The source's regular expressions must mean the same on every Python that headway supports."""

import re

from tests.rig import ROOT

POSSESSIVE_GROUP = re.compile(r"(?<!\\)\)(?:[*+?]|\{[\d,]+\})\+")


def test_no_group_is_repeated_possessively():
    """Before Python 3.11.5, as on Debian 12, `(?:ab?c)*+` wrongly matches "a". Write `(?>(?:ab?c)*)` for it."""
    folders = ("headway", "activities", "policies", "workers", "workflows")
    paths = [path for folder in folders for path in (ROOT / folder).rglob("*.py")]
    assert len(paths) > 100
    assert [path.name for path in paths if POSSESSIVE_GROUP.search(path.read_text())] == []
