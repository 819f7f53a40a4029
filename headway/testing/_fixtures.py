"""pytest fixtures. pytest loads them wherever headway is installed, so they import nothing heavy until used."""

import os
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, ExitStack
from pathlib import Path
from typing import Any

import pytest

import headway
from headway.testing import ScriptedProvider

_SHORT_WAITS = {"fallback": {"deadline_seconds": 5, "backoff_seconds": 0.05}, "breaker": {"probe_seconds": 0.05}}


@pytest.fixture
def scripted() -> Iterator[Callable[..., ScriptedProvider]]:
    """A function that takes the arguments of `ScriptedProvider`, and makes one that is closed after the test."""
    with ExitStack() as stack:
        yield lambda *script, **options: stack.enter_context(ScriptedProvider(*script, **options))


@pytest.fixture(scope="session")
def headway_server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    """The address of an embedded server that lasts for the session."""
    from headway._setup import environment
    from headway.workers.embedded import Lease

    lease = Lease(tmp_path_factory.mktemp("headway"), environment.read().temporal_bin)
    try:
        yield lease.acquire().address
    finally:
        lease.release()


@pytest.fixture
def headway_connect(
    headway_server: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> Callable[..., AbstractAsyncContextManager["headway.Client"]]:
    """A function like `headway.connect`, with a worker, a queue and a store for this test alone.

    Use it as `async with headway_connect(agent, openai=scripted("Hi")) as client`. It takes agents, scripted providers
    by name, and optionally `config` as a mapping, `store` and `deps`.

    It reads no `headway.toml` and no Temporal setting. Waits for a provider are short, unless `config` sets them.
    """
    for name in [name for name in os.environ if name.startswith("TEMPORAL_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("TEMPORAL_CONFIG_FILE", str(tmp_path / "no-temporal.toml"))
    queue = f"test-{uuid.uuid4().hex}"

    def connect(
        *agents: "headway.Agent",
        config: Mapping[str, Any] | None = None,
        store: str | None = None,
        deps: object = None,
        **providers: ScriptedProvider,
    ) -> AbstractAsyncContextManager["headway.Client"]:
        tables = dict(config or {})
        tables["providers"] = dict(tables.get("providers", {}))
        for name, provider in providers.items():
            tables["providers"][name] = {"api_key_env": None, **provider.config, **tables["providers"].get(name, {})}
        tables |= {name: quick | dict(tables.get(name, {})) for name, quick in _SHORT_WAITS.items()}
        store = store or f"sqlite:///{tmp_path / '.headway' / 'store.db'}"
        return headway.connect(
            agents, config=tables, address=headway_server, store=store, task_queue=queue, worker=True, deps=deps
        )

    return connect
