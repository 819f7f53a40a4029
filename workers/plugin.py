"""Adds headway to a Temporal client and its workers."""

import dataclasses
from collections.abc import Awaitable, Callable, Iterable
from datetime import timedelta

from temporalio.plugin import SimplePlugin
from temporalio.worker import Worker, WorkerConfig, WorkflowRunner
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner

from headway._setup import project
from headway._setup.agent import Agent
from headway._setup.config import ConfigSource
from headway._setup.environment import GRACE_SECONDS
from headway.activities.registry import activities
from headway.activities.runtime import Runtime
from headway.workers import preflight
from headway.workflows.agent_turn import AgentTurn
from headway.workflows.read_pending import ReadPending

# Worker settings, each with the SDK's default and headway's value. A value that the user has chosen stays.
# The first lets a cancellation arrive promptly, and the second lets another worker take over a dead one's turns.
_TUNING = {
    "max_heartbeat_throttle_interval": (timedelta(seconds=60), timedelta(seconds=1)),
    "sticky_queue_schedule_to_start_timeout": (timedelta(seconds=10), timedelta(seconds=1)),
    "graceful_shutdown_timeout": (timedelta(), timedelta(seconds=GRACE_SECONDS)),  # A running write can finish.
}


class Plugin(SimplePlugin):
    """Runs headway's turns on a Temporal worker of your own.

    Pass it in `plugins=` to Temporal's `Client.connect`, or to one `Worker`. It adds the `AgentTurn` workflow and its
    activities, and leaves your data converter, payload codec and interceptors as they are.

    Args:
        agents: Agents defined in Python. They replace any of the same name in the configuration.
        config: The path of a `headway.toml`, or its tables as a mapping. By default, `./headway.toml` if it exists.
        store: The store's URL. By default it is `HEADWAY_STORE`, or else a SQLite file in headway's home folder.
        deps: What your tools and hooks get as `deps`, in place of the configuration's.

    Raises:
        InvalidInput: The configuration or an agent cannot be used.
    """

    def __init__(
        self,
        agents: Iterable[Agent] = (),
        *,
        config: ConfigSource = None,
        store: str | None = None,
        deps: object = None,
    ) -> None:
        self._set_up(Runtime(project.load(config, agents, deps, store=store)))

    def _set_up(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._workers = 0
        super().__init__(
            "headway",
            workflows=[AgentTurn, ReadPending],
            activities=activities(runtime),
            workflow_runner=_passing_through,
        )

    def configure_worker(self, config: WorkerConfig) -> WorkerConfig:
        """Called by Temporal. Adds headway's workflows and activities, and tunes the time-outs that you left unset."""
        if AgentTurn in config.get("workflows", ()):  # It was given to both the client and the worker.
            return config
        config = super().configure_worker(config)
        chosen_grace = config.get("graceful_shutdown_timeout")
        for name, (default, tuned) in _TUNING.items():
            if config.get(name) in (default, None):
                config[name] = tuned  # type: ignore[literal-required]
        if chosen_grace:  # Parked work has no activity, and gets as long as the activities do.
            self._runtime.grace_seconds = chosen_grace.total_seconds()
        return config

    async def run_worker(self, worker: Worker, next: Callable[[Worker], Awaitable[None]]) -> None:
        """Called by Temporal. Runs the worker, and closes headway's connections when the last worker has stopped."""
        if not self._workers:
            preflight.check_variables(self._runtime.project)
        self._workers += 1
        self._runtime.serve(worker.client, worker.task_queue)
        try:
            await next(worker)
        finally:
            self._workers -= 1
            if not self._workers:
                await self._runtime.close()


def plugin_for(runtime: Runtime) -> Plugin:
    """Gives a plugin over a runtime that exists already, as headway's own worker has one."""
    plugin = Plugin.__new__(Plugin)
    plugin._set_up(runtime)
    return plugin


def _passing_through(runner: WorkflowRunner | None) -> WorkflowRunner:
    """Lets a user's workflow share a file with their agents."""
    runner = runner or SandboxedWorkflowRunner()
    if not isinstance(runner, SandboxedWorkflowRunner):
        return runner
    return dataclasses.replace(runner, restrictions=runner.restrictions.with_passthrough_modules("headway", "pydantic"))
