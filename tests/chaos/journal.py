"""The file in which the workers' own code records what it does. headway never touches it."""

import json
import os
import time
from dataclasses import dataclass
from pathlib import Path

DEPLOY = int(os.environ.get("CHAOS_DEPLOY", "1"))


@dataclass(frozen=True)
class Entry:
    event: str
    what: str
    key: str
    pid: int
    deploy: int
    at: float


def note(event, what, key=""):
    """Workers run in the site's folder, so that is where the journal is."""
    line = json.dumps([event, what, key, os.getpid(), DEPLOY, time.monotonic()])
    with open("journal", "a") as journal:
        journal.write(f"{line}\n")


def read(folder="."):
    *lines, _unfinished = Path(folder, "journal").read_text().split("\n")
    return [Entry(*json.loads(line)) for line in lines]


def count(event, what):
    return sum(entry.event == event and entry.what == what for entry in read())
