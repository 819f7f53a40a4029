"""`worker` and `dev`."""

import asyncio
import signal
from contextlib import AsyncExitStack, suppress

from headway._cli.output import Exit, say
from headway._client.connect import client_settings, open_connection
from headway._setup.agent import name_of
from headway._setup.project import Project
from headway._telemetry.logs import log
from headway._temporal import pollers
from headway._types import temporal_names as names
from headway._types.errors import InvalidInput
from headway.activities.tools.toolbox import Toolbox
from headway.workers import preflight


async def serve(project: Project, dev: bool) -> int:
    if dev and "target_host" in client_settings():
        raise InvalidInput("`dev` runs the embedded server; unset TEMPORAL_ADDRESS, or run `headway worker`")
    check_agents(project)
    if not project.defines_agents:
        log.warning(
            f"no agent is defined in {project.folder}, so this worker can run only turns that name their model; "
            "start it in the folder of your headway.toml, or name an agent as module:name"
        )
    async with AsyncExitStack() as stack:
        working = asyncio.create_task(_work(stack, project, dev))
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, working.cancel)
        with suppress(asyncio.CancelledError):  # A signal has asked the worker to stop.
            await working
        log.info("draining", grace_seconds=project.environment.grace_seconds)
        asyncio.get_running_loop().remove_signal_handler(signal.SIGINT)  # A second Ctrl-C does not wait.
    return Exit.COMPLETED


def check_agents(project: Project) -> None:
    """Reports a broken tool or a missing key now, and not after a wait for the server."""
    Toolbox(project)
    subordinates = {name_of(other) for a in project.agents.values() for other in (*a.subagents, a.manager) if other}
    for agent in project.agents.values():
        inherits_models = agent.name in subordinates
        preflight.check_keys(project, agent.models, required=not inherits_models)


async def _work(stack: AsyncExitStack, project: Project, dev: bool) -> None:
    connection = await preflight.once_reachable(
        lambda: stack.enter_async_context(open_connection(project, "worker", True, usual_ports=dev))
    )
    store_id = await preflight.once_reachable(connection.store.id)
    queues = list(dict.fromkeys([connection.queue, names.DEFAULT_QUEUE] if connection.server else [connection.queue]))
    for queue in queues:
        for other in await pollers.other_stores(connection.temporal, queue, store_id):
            log.warning(
                f"the worker {other} uses another store than {connection.store}; "
                f"give all on {queue} the same HEADWAY_STORE"
            )
        await connection.serve(queue)
    log.info("serving", queues=queues, agents=list(project.agents), store=str(connection.store))
    if connection.server:
        say(f"Temporal UI: {connection.server.ui}\nTemporal:    {connection.server.address}")
    await connection.workers.until_one_fails()
