"""The tutorial's commands print what it says that they do."""

import os
import re
import subprocess
import sys
import uuid

import pytest

from headway.testing import call
from tests.rig import ROOT

PAGE = (ROOT / "docs/tutorial.md").read_text()
SCRIPT = [
    *(call("find_order", number=7), "Order 7 is a desk lamp, which cost $40."),
    *(call("refund", number=7, dollars=40), "I have refunded the $40."),
    *(call("find_order", number=3), "I cannot see order 3 just now. We will write tomorrow."),
    *(call("find_order", number=7), "Order 7 is a desk lamp, which cost $40."),
]


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def played(block, site):
    """The block, with what its commands show now."""
    text, turn_id = "", ""
    environment = {**os.environ, **site.environment, "PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
    for line in re.findall(r"^\$ (.*)", block, re.MULTILINE):
        line = re.sub(r"turn-\w+", turn_id, line)
        done = subprocess.run(
            line,
            shell=True,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        text += f"$ {line}\n{done.stderr}{done.stdout}"
        turn_id = [*re.findall(r"turn-\w+", done.stderr), turn_id][0]
    return text


def without_ids(text):
    return re.sub(r"turn-\w+|\b[0-9a-f]{9}\b", "ID", text)


@pytest.mark.slow
def test_the_tutorial_shows_real_output(scripted, laptop, headway_server, postgres):
    model, (*local, deployed) = scripted(*SCRIPT), blocks("console")
    laptop.write("shop.py", blocks("python")[0])
    laptop.write("headway.toml", f'{blocks("toml")[0]}[providers.openai]\nbase_url = "{model.url}"\n')
    laptop.environment["OPENAI_API_KEY"] = "none"
    seen = [played(block, laptop) for block in local]
    laptop.environment |= {"TEMPORAL_ADDRESS": headway_server, "HEADWAY_STORE": postgres.new_database()}
    laptop.environment["HEADWAY_TASK_QUEUE"] = uuid.uuid4().hex
    laptop.worker()
    seen.append(played(deployed, laptop))
    laptop.write("seen.txt", "\f".join(seen))  # To paste into the page.
    assert [*map(without_ids, seen)] == [*map(without_ids, blocks("console"))] and len(model.requests) == len(SCRIPT)
