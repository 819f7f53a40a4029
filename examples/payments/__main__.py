"""Kills a worker on each side of a charge, and shows one charge each time. Run `python examples/payments`.

The server, the workers and the bank are real. The model is scripted, so no key is needed.
"""

import asyncio
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from bank import Bank

import headway
from headway.testing import Request, Response, ScriptedProvider, call

CONFIG = """
[providers.scripted]
base_url = "{url}"

[agents.default]
models = ["scripted/model"]
tools = ["billing:charge"]
"""


def model(request: Request) -> Response | str:
    return f"Paid: {request.results[0]}" if request.results else call("charge", order=request.last_message, amount=40)


async def main(folder: Path, bank: Bank) -> None:
    config, workers = folder / "headway.toml", []
    environment = {**os.environ, "BANK_URL": f"http://127.0.0.1:{bank.server_port}", "HEADWAY_LOG_LEVEL": "error"}
    environment["PYTHONPATH"] = str(Path(__file__).parent.resolve())

    def replace_the_worker() -> None:
        for worker in workers:
            worker.kill()
            worker.wait()
        command = [sys.executable, "-m", "headway", "worker", "--config", str(config)]
        workers.append(subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL))

    async with headway.connect(config=config, worker=False) as client:
        replace_the_worker()
        try:
            for moment in ("before", "after"):
                bank.mishaps[moment] = replace_the_worker
                turn = await client.run("default", order := f"order-{moment}")
                charges = sum(charge["order"] == order for charge in bank.charges)
                print(f"Killed {moment} the charge: {turn.status}, {charges} charge. {turn.output}")
        finally:
            workers[-1].terminate()
            workers[-1].wait()


if __name__ == "__main__":
    for name in [name for name in os.environ if name.startswith(("TEMPORAL_", "HEADWAY_")) and "_BIN" not in name]:
        del os.environ[name]  # It must never reach a real server or store.
    with tempfile.TemporaryDirectory() as scratch, ScriptedProvider(model) as provider, Bank() as server:
        (Path(scratch) / "headway.toml").write_text(CONFIG.format(url=provider.url))
        asyncio.run(main(Path(scratch), server))
