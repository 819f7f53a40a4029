"""All that the checks may look at once a run is over."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass

from tests.chaos.deletions import Deletions
from tests.chaos.model import plan_for
from tests.chaos.outsiders import Outsiders
from tests.chaos.people import People
from tests.chaos.timeline import Timeline


@dataclass
class Evidence:
    seed: int
    staged: bool  # The run had the staged jobs, the deletions, the poor listings and, on PostgreSQL, the fast clock.
    people: People
    outsiders: Outsiders
    deletions: Deletions | None
    timeline: Timeline
    journal: list
    requests: list
    blows: int
    running: list
    turns: list  # The store's, as rows of (id, conversation_id, phase, view).
    records: list  # Its messages, requests and results, as rows of (conversation_id, turn_id, kind, body).

    def tool_of(self, what):
        job, _, position = what.rpartition("/")
        return plan_for(self.seed, job)[int(position)][0]

    def entries(self, event):
        return [entry for entry in self.journal if entry.event == event]

    def transcript(self, conversation):
        """Its messages and results in order, as (kind, text)."""
        rows = [row for row in self.records if row.conversation_id == conversation and row.kind != "response"]
        return [(row.kind, json.loads(row.body)["text"]) for row in rows]

    @property
    def runs(self):
        return self.entries("began")

    @property
    def starts_by_call(self):
        starts = defaultdict(list)
        for start in self.runs:
            starts[start.what].append(start)
        return starts

    @property
    def messages(self):
        return len(self.people.jobs) + (len(self.deletions.visits) if self.deletions else 0)

    @property
    def listings(self):
        """The workers' visibility calls, less each one's first, with which it looks for the search attributes."""
        return sum(calls - 1 for calls in Counter(entry.pid for entry in self.entries("listed")).values())
