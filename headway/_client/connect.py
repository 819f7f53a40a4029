"""Reaches Temporal: the server that its own settings name, or else the embedded one."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cache
from pathlib import Path
from typing import Any

from temporalio import client as temporal
from temporalio.api.common.v1 import Payload
from temporalio.converter import DataConverter, DefaultPayloadConverter, PayloadCodec
from temporalio.envconfig import ClientConfig
from temporalio.runtime import (
    LogForwardingConfig,
    LoggingConfig,
    PrometheusConfig,
    Runtime,
    TelemetryConfig,
    TelemetryFilter,
)

from headway._client.client import Client
from headway._client.connection import Connection
from headway._setup import project as projects
from headway._setup.agent import Agent
from headway._setup.config import ConfigSource
from headway._setup.project import Project
from headway._types import temporal_names as names
from headway._types.errors import InvalidInput, Unavailable, describe_error
from headway._types.text import preview
from headway.workers.embedded import Lease

_CONNECT_SECONDS = 10


@asynccontextmanager
async def connect(
    agents: Iterable[Agent] = (),
    *,
    config: ConfigSource = None,
    address: str | None = None,
    home: str | Path | None = None,
    store: str | None = None,
    task_queue: str | None = None,
    worker: bool | None = None,
    data_converter: DataConverter | None = None,
    deps: object = None,
) -> AsyncIterator[Client]:
    """Connect to Temporal. With no address set, start the embedded server, or share the one that is up.

    Args:
        agents: Added to the configuration's agents.
        config: A file, or its tables as a mapping. By default `headway.toml`, if there is one.
        address: In place of `TEMPORAL_ADDRESS`.
        home: In place of `HEADWAY_HOME`.
        store: In place of `HEADWAY_STORE`.
        task_queue: In place of `HEADWAY_TASK_QUEUE`.
        worker: Whether to run a worker meanwhile. By default, only on the embedded server.
        data_converter: Your own, such as one with a payload codec.
        deps: An object of yours, such as a database pool, that tools get as `call.deps` and hooks as `run.deps`. If it
            is an `asynccontextmanager`, it is entered when the worker starts, and they get what it yields.
    """
    project = projects.load(config, agents, deps, home=home, store=store, task_queue=task_queue)
    async with open_connection(project, "python", worker, address=address, data_converter=data_converter) as connection:
        await connection.serve(connection.queue)
        yield Client(connection)


@asynccontextmanager
async def open_connection(
    project: Project,
    surface: str,
    worker: bool | None,
    *,
    address: str | None = None,
    data_converter: DataConverter | None = None,
    usual_ports: bool = False,
) -> AsyncIterator[Connection]:
    options = client_settings(address)
    server = None
    async with AsyncExitStack() as stack:
        if "target_host" not in options:
            lease = Lease(project.home, project.environment.temporal_bin)
            stack.push_async_callback(asyncio.to_thread, lease.release)
            server = await asyncio.to_thread(lease.acquire, usual_ports)
            options = {"target_host": server.address}
        options["data_converter"] = data_converter or _configured_converter(project, surface)
        metrics_address = project.environment.metrics_address if surface in ("python", "worker") else None
        if metrics_address or surface != "python":  # A user's program keeps its own default runtime.
            options["runtime"] = _runtime(metrics_address)
        derived = f"headway-{project.fingerprint()}" if server else names.DEFAULT_QUEUE
        queue = project.environment.task_queue or derived
        connection = Connection(
            project, await _connected(options), queue, server, surface, bool(server) if worker is None else worker
        )
        stack.push_async_callback(connection.close)
        yield connection


def client_settings(address: str | None = None) -> dict[str, Any]:
    """Temporal's own: its environment variables, and its configuration file's profiles."""
    try:
        options = dict(ClientConfig.load_client_connect_config())
    except Exception as error:
        raise InvalidInput(f"cannot read Temporal's client settings: {error}") from None
    options["target_host"] = address or options.get("target_host")
    return {name: value for name, value in options.items() if value not in (None, "")}


class _ExplainingConverter(DefaultPayloadConverter):
    def from_payloads(self, payloads: Sequence[Payload], type_hints: list[type] | None = None) -> list[Any]:
        try:
            return super().from_payloads(payloads, type_hints)
        except KeyError as error:  # The SDK's error for an encoding that it does not know.
            raise InvalidInput(
                f"cannot read what Temporal holds ({error.args[0]}); "
                "set `codec`, at the top of headway.toml, to the one that the workers use"
            ) from None


def _configured_converter(project: Project, surface: str) -> DataConverter:
    if (reference := project.config.codec) is None:
        return DataConverter(_ExplainingConverter) if surface == "cli" else DataConverter.default
    if ":" not in reference:
        raise InvalidInput(f"codec must be written as module:name, such as app:Encryption, and not as {reference!r}")
    codec = project.imported(reference)
    if callable(codec) and not isinstance(codec, PayloadCodec):
        try:
            codec = codec()
        except Exception as error:
            raise InvalidInput(f"cannot make the codec {reference}: {describe_error(error)}") from None
    if not isinstance(codec, PayloadCodec):
        raise InvalidInput(f"the codec {reference} is not a temporalio.converter.PayloadCodec, and does not make one")
    return DataConverter(payload_codec=codec)


async def _connected(options: dict[str, Any]) -> temporal.Client:
    try:
        return await asyncio.wait_for(temporal.Client.connect(**options), _CONNECT_SECONDS)
    except ValueError as error:
        raise InvalidInput(f"cannot use the Temporal address {options['target_host']}: {error}") from None
    except (RuntimeError, TimeoutError) as error:
        cause = "connection refused" if "ConnectionRefused" in str(error) else preview(str(error) or "timed out", 200)
        raise Unavailable(
            f"cannot reach Temporal at {options['target_host']} ({cause}); "
            "start it, or unset TEMPORAL_ADDRESS to use the embedded server"
        ) from None


@cache  # A runtime keeps its port until the process ends.
def _runtime(metrics_address: str | None) -> Runtime:
    """The SDK's core writes its own log lines, in colour. This sends them through `logging` with the rest."""
    forwarding = LogForwardingConfig(logging.getLogger("temporalio"), prepend_target_on_message=False)
    logs = LoggingConfig(TelemetryFilter(core_level="ERROR", other_level="ERROR"), forwarding)
    metrics = PrometheusConfig(bind_address=metrics_address) if metrics_address else None
    try:
        return Runtime(telemetry=TelemetryConfig(logging=logs, metrics=metrics))
    except (ValueError, RuntimeError) as error:
        raise InvalidInput(f"cannot serve metrics at {metrics_address}: {error}") from None
