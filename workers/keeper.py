"""Stops the embedded server once no one is using it, even if its users were all killed.

It runs as a script beside the server, so it imports nothing but the standard library.
"""

import fcntl
import json
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

# The kernel drops a lock when its holder dies, so none of these can be stale.
USERS = "users.lock"  # Shared by every user. Whoever holds it alone may stop the server.
ALIVE = "server.lock"  # Held by the server for as long as it lives.
ADDRESS = "server.json"


def is_alive(folder: Path) -> bool:
    with (folder / ALIVE).open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def stop_server(folder: Path) -> None:
    """Kills the server, and waits for it to go. That loses nothing, since SQLite has all that it acknowledged."""
    with suppress(OSError, ValueError):  # The server or its folder is gone already.
        if is_alive(folder):
            os.kill(json.loads((folder / ADDRESS).read_text())["pid"], signal.SIGKILL)
        for _ in range(500):
            if not is_alive(folder):
                return
            time.sleep(0.01)


if __name__ == "__main__":
    with (Path(sys.argv[1]) / USERS).open("a") as users:
        fcntl.flock(users, fcntl.LOCK_EX)
        stop_server(Path(sys.argv[1]))
