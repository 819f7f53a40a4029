"""Runs the contestants in turns, and counts what each costs its own process, Temporal and the store."""

import json
import os
import sqlite3
import statistics
import subprocess
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import psycopg

from benchmarks.beside_peers import RELEASE, RELEASE_COMMIT, listed
from tests.fixtures.open_turns import install
from tests.rig import Postgres, TemporalServer

_HERE = Path(__file__).parent
_CONTESTANTS = ("headway", RELEASE, "langgraph", "pydantic_ai", "httpx")
_IN_THEIR_OWN_ENVIRONMENT = ("langgraph", "pydantic_ai")
_WITH_A_STORE = ("headway", RELEASE, "langgraph")
_ROUNDS = 3
_FEW_CHATS = 20
_MANY_CHATS = 80


def streamed_chat(folder: Path) -> Iterator[str]:
    yield from _contest(folder, _CONTESTANTS, lambda: f"sqlite:///{folder}/{uuid.uuid4().hex}.db", None)


def streamed_chat_on_postgresql(folder: Path) -> Iterator[str]:
    with Postgres() as postgres:
        yield from _contest(folder, _WITH_A_STORE, postgres.new_database, postgres.pid)


def _contest(
    folder: Path, names: tuple[str, ...], new_store: Callable[[], str], store_pid: int | None
) -> Iterator[str]:
    release = install(RELEASE_COMMIT, folder / "release")
    with TemporalServer(folder) as server, streaming_model() as base_url:
        arena = Arena(server, base_url, store_pid, release)
        rounds = [{name: arena.run(name, _FEW_CHATS, new_store()) for name in names} for _ in range(_ROUNDS)]
        for figure in rounds[0]["headway"]:
            yield _compared(figure, {name: statistics.median(each[name][figure] for each in rounds) for name in names})
        crowded = {name: arena.run(name, _MANY_CHATS, new_store())["seconds"] for name in names}
        yield _compared(f"seconds for {_MANY_CHATS} chats, in one run", crowded)


def _compared(figure: str, values: dict[str, float]) -> str:
    ratio = f"; {values['headway'] / values['langgraph']:.2f} of LangGraph's" if values["langgraph"] else ""
    return f"{figure}: {listed(values)}{ratio}"


@contextmanager
def streaming_model() -> Iterator[str]:
    with subprocess.Popen([sys.executable, _HERE / "model.py"], stdout=subprocess.PIPE, text=True) as model:
        try:
            yield f"http://127.0.0.1:{int(next(iter(model.stdout or ())))}/v1"
        finally:
            model.kill()


@dataclass
class Arena:
    temporal: TemporalServer
    base_url: str
    store_pid: int | None
    release: dict[str, str]  # The environment in which `headway` is the last release.

    def run(self, name: str, chats: int, store: str) -> dict[str, float]:
        """Gives one run's figures. Those of CPU and storage are for each chat."""
        runner = ["uv", "run", "--quiet", "--script"] if name in _IN_THEIR_OWN_ENVIRONMENT else [sys.executable]
        script = _HERE / f"with_{'headway' if name == RELEASE else name}.py"
        options = ["--temporal", self.temporal.address, "--base-url", self.base_url, "--store", store]
        environment = os.environ | (self.release if name == RELEASE else {})
        command = [*runner, str(script), *options, "--chats", str(chats)]
        with subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as contestant:
            assert contestant.stdin and contestant.stdout
            _next_report(name, contestant.stdout)
            size_before = _size_of(store)
            before = self._cpu_seconds()
            contestant.stdin.write(b"\n")
            contestant.stdin.flush()
            own = _next_report(name, contestant.stdout)
            after = self._cpu_seconds()
            stored = _size_of(store) - size_before
            contestant.communicate(b"\n")
        temporal, postgres = (1000 * (new - old) / chats for old, new in zip(before, after, strict=True))
        own_ms = 1000 * own["own_cpu"] / chats
        return {
            "CPU ms, worker and reader": own_ms,
            "CPU ms, with the Temporal server": own_ms + temporal,
            "CPU ms, in PostgreSQL": postgres,
            "kB stored, without history": stored / 1000 / chats,
            "ms between two pieces of text": 1000 * own["pause"],
            "seconds": own["seconds"],
        }

    def _cpu_seconds(self) -> tuple[float, float]:
        """Those of Temporal and of PostgreSQL so far."""
        return _cpu_seconds_of(self.temporal.pid), _cpu_seconds_of(self.store_pid) if self.store_pid else 0


def _next_report(name: str, output: Iterable[bytes]) -> Any:
    for line in output:
        if line.startswith(b"{"):
            return json.loads(line)
        print(f"{name}: {line.decode()}", end="", file=sys.stderr)  # Temporal's SDK logs to standard output.
    sys.exit(f"{name} failed")


def _cpu_seconds_of(pid: int) -> float:
    """With its children, both those that live and those that have ended."""
    process = psutil.Process(pid)
    return sum(sum(each.cpu_times()[:4]) for each in (process, *process.children()))


def _size_of(store: str) -> int:
    """Free pages are left out on SQLite. On PostgreSQL the tables are rewritten first, which comes to the same."""
    if store.startswith("sqlite"):
        with closing(sqlite3.connect(store.removeprefix("sqlite:///"), timeout=30)) as connection:
            pragmas = "pragma_page_count(), pragma_freelist_count(), pragma_page_size()"
            (size,) = connection.execute(f"SELECT (page_count - freelist_count) * page_size FROM {pragmas}").fetchone()
            return int(size)
    with psycopg.connect(store, autocommit=True) as postgres:
        tables = [name for (name,) in postgres.execute("SELECT relname FROM pg_stat_user_tables")]
        postgres.execute(f"VACUUM FULL {', '.join(tables)}")
        sizes = postgres.execute("SELECT pg_total_relation_size(relid) FROM pg_stat_user_tables")
        return sum(size for (size,) in sizes)
