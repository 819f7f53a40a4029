"""Makes a worker's process behave like its machine, and records the visibility calls that it makes.

The calls are counted here because the server's metrics cannot tell a worker's calls from a client's, and are lost
whenever the server is killed.
"""

import os
import tempfile
import time

import chaos_journal as journal
from temporalio.service import WorkflowService

VISIBILITY_CALLS = (
    "count_workflow_executions",
    "list_workflow_executions",
    "list_open_workflow_executions",
    "list_closed_workflow_executions",
    "scan_workflow_executions",
)


def set_up():
    journal.note("booted", tempfile.gettempdir())
    if seconds := float(os.environ.get("CHAOS_CLOCK_AHEAD_SECONDS", "0")):
        true_time = time.time
        time.time = lambda: true_time() + seconds
    for name in VISIBILITY_CALLS:
        setattr(WorkflowService, name, _recorded(name))


def _recorded(name):
    original = getattr(WorkflowService, name)

    async def call(*arguments, **options):
        journal.note("listed", name)
        return await original(*arguments, **options)

    return call
