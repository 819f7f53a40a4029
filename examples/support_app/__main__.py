"""Starts the whole application, on a scripted model and in a scratch folder. Run `uv run examples/support_app`."""

import argparse
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import scripted_model
import uvicorn
from tenants import TENANTS

from headway.testing import ScriptedProvider

MAX_RESTARTS = 20


@contextmanager
def a_worker_kept_alive() -> Iterator[None]:
    """In production, this is your supervisor's job."""
    workers: list[subprocess.Popen[bytes]] = []
    stopping = threading.Event()

    def keep_alive() -> None:
        while len(workers) <= MAX_RESTARTS and not stopping.is_set():
            workers.append(subprocess.Popen([sys.executable, Path(__file__).with_name("worker.py")], process_group=0))
            print(f"The worker's pid is {workers[-1].pid}. Kill it, and see that nothing is lost.", flush=True)
            while workers[-1].poll() is None and not stopping.wait(0.2):
                pass

    (keeper := threading.Thread(target=keep_alive)).start()
    try:
        yield
    finally:
        stopping.set()
        keeper.join()
        workers[-1].terminate()
        workers[-1].wait()


def main(listener: socket.socket, folder: Path, model_url: str) -> None:
    for name in [name for name in os.environ if name.startswith(("TEMPORAL_", "HEADWAY_")) and "_BIN" not in name]:
        del os.environ[name]  # It must never reach a real server or store.
    os.environ.update(HEADWAY_HOME=str(folder / "headway"), TEMPORAL_CONFIG_FILE=str(folder / "no-temporal.toml"))
    os.environ.update(SHOP_DATABASE=str(folder / "shop.db"), MODEL_URL=model_url, MODEL_NAME="scripted")
    print("The model is scripted, so no key is needed.")
    address = f"http://127.0.0.1:{listener.getsockname()[1]}"
    for tenant in TENANTS.values():
        os.environ[f"{tenant.id.upper()}_MODEL_KEY"] = secrets.token_hex(16)
        print(f"{tenant.name}: {address}/{tenant.id}/")
    os.environ["STAFF_TOKEN"] = secrets.token_hex(16)
    print(f"The staff of both: {address}/sign-in?token={os.environ['STAFF_TOKEN']}", flush=True)
    with a_worker_kept_alive():
        uvicorn.Server(uvicorn.Config("web:app", log_level="warning", timeout_graceful_shutdown=5)).run([listener])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8000)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        suppress(KeyboardInterrupt),
        socket.create_server(("127.0.0.1", parser.parse_args().port)) as server,
        tempfile.TemporaryDirectory() as scratch,
        ScriptedProvider(scripted_model.answer, keep=0) as provider,
    ):
        main(server, Path(scratch), provider.url)
