"""Temporal's dev server on loopback, shared by all the commands that use one home."""

import fcntl
import json
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO

from headway._setup.environment import make_home
from headway._types import temporal_names as names
from headway._types.errors import HeadwayError
from headway._types.text import preview
from headway.workers import keeper, server_program

USUAL_PORTS = (7233, 8233)
_BOOT_SECONDS = 60
_BOOT_TRIES = 3

# With the dev server's default settings, nearly all of a step's time goes on polling task queues.
TUNING = (
    *("--sqlite-pragma", "journal_mode=WAL"),
    *("--sqlite-pragma", "synchronous=NORMAL"),
    *("--dynamic-config-value", "system.enableActivityEagerExecution=true"),
    *("--dynamic-config-value", "history.transferProcessorMaxPollRPS=1000"),
    # The server deletes a workflow only after it has acknowledged that workflow's close, which takes 30 s by default.
    *("--dynamic-config-value", 'history.transferProcessorUpdateAckInterval="2s"'),
)


@dataclass(frozen=True)
class Server:
    pid: int
    port: int
    ui_port: int

    @property
    def address(self) -> str:
        return f"127.0.0.1:{self.port}"

    @property
    def ui(self) -> str:
        return f"http://127.0.0.1:{self.ui_port}"


def database_in(home: Path) -> Path:
    return home / "temporal" / "temporal.db"


class Lease:
    """One process's share in the embedded server, which runs while anyone holds a share.

    Both methods block, so call them off the event loop.
    """

    def __init__(self, home: Path, program: str | None = None) -> None:
        self._folder = home / "temporal"
        self._program = program
        self._users: IO[str] | None = None

    def acquire(self, usual_ports: bool = False) -> Server:
        try:
            make_home(self._folder.parent)
            self._folder.mkdir(exist_ok=True)
            self._users = self._users or (self._folder / keeper.USERS).open("a")
            fcntl.flock(self._users, fcntl.LOCK_SH)
            with (self._folder / "start.lock").open("a") as starting:
                fcntl.flock(starting, fcntl.LOCK_EX)
                last = self._last_server()
                if last and keeper.is_alive(self._folder) and self._comes_up(last):
                    return last
                return self._start(USUAL_PORTS if usual_ports else (last.port, last.ui_port) if last else (0, 0))
        except OSError as error:
            raise HeadwayError(f"cannot run the embedded server in {self._folder}: {error}") from None

    def release(self) -> None:
        users = self._users
        self._users = None
        if users is None:
            return
        with users, suppress(BlockingIOError):
            fcntl.flock(users, fcntl.LOCK_UN)
            try:
                fcntl.flock(users, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                # If others use the server, this returns at once. If the keeper is stopping it, this waits for that.
                fcntl.flock(users, fcntl.LOCK_SH)
            else:
                keeper.stop_server(self._folder)

    def _start(self, wanted: tuple[int, int]) -> Server:
        program = server_program.find(self._program)
        for _ in range(_BOOT_TRIES):  # Another process may take a port before the server does.
            keeper.stop_server(self._folder)
            server = self._spawn(program, *free_ports(*wanted))
            if self._comes_up(server):
                return server
            wanted = (0, 0)
        keeper.stop_server(self._folder)
        log = self._folder / "server.log"
        raise HeadwayError(
            f"the embedded server did not start: {preview(log.read_text(errors='replace')[-300:], 300)} (see {log})"
        )

    def _spawn(self, program: str, port: int, ui_port: int) -> Server:
        command = [program, "server", "start-dev", "--ip", "127.0.0.1", "--port", str(port), "--ui-port", str(ui_port)]
        command += ["--db-filename", str(database_in(self._folder.parent)), "--log-level", "error", *TUNING]
        command += [word for name in names.SEARCH_ATTRIBUTES for word in ("--search-attribute", f"{name}=Keyword")]
        with (self._folder / keeper.ALIVE).open("a") as alive, (self._folder / "server.log").open("w") as log:
            fcntl.flock(alive, fcntl.LOCK_EX)
            server = Server(_detached(command, log, alive.fileno()), port, ui_port)
            (self._folder / keeper.ADDRESS).write_text(json.dumps(asdict(server)))
            _detached([sys.executable, "-I", "-S", keeper.__file__, str(self._folder)], log)
        return server

    def _comes_up(self, server: Server) -> bool:
        """The server prints its addresses once its namespace and attributes are in place."""
        deadline = time.monotonic() + _BOOT_SECONDS
        while keeper.is_alive(self._folder) and time.monotonic() < deadline:
            with (self._folder / "server.log").open(errors="replace") as log:
                if f":{server.ui_port}\n" in log.read(1 << 16):
                    return True
            time.sleep(0.02)
        return False

    def _last_server(self) -> Server | None:
        with suppress(OSError, ValueError, TypeError):  # With no readable record, a new server is started.
            return Server(**json.loads((self._folder / keeper.ADDRESS).read_text()))
        return None


def free_ports(*wanted: int) -> list[int]:
    """Each port if it is free, and otherwise one that is."""
    with ExitStack() as stack:
        listeners = []
        for port in wanted:
            try:
                listeners.append(stack.enter_context(socket.create_server(("127.0.0.1", port))))
            except OSError:
                listeners.append(stack.enter_context(socket.create_server(("127.0.0.1", 0))))
        return [listener.getsockname()[1] for listener in listeners]


def _detached(command: list[str], log: IO[str], *kept_files: int) -> int:
    """Starts a process in a session of its own, so that Ctrl-C in one command does not reach it. Gives its id."""
    process = subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, pass_fds=kept_files, start_new_session=True
    )
    threading.Thread(target=process.wait, daemon=True).start()
    return process.pid
