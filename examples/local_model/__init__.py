"""A small open model on loopback, for trying headway with no key: SmolLM2 (Apache-2.0), served by llama.cpp."""

import asyncio
import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import rattler
from filelock import FileLock
from platformdirs import user_cache_path

DOWNLOADS = {"135M": "270 MB", "360M": "720 MB", "1.7B": "3.4 GB"}
_HERE = Path(__file__).parent
_LOAD_SECONDS = 300


@contextmanager
def serve(size: str = "1.7B", context_tokens: int = 4096) -> Iterator[str]:
    """Yields the base URL. The first use downloads."""
    cache = user_cache_path("headway-examples", ensure_exists=True)
    with FileLock(cache / "lock"):
        server, weights = _llama_server(cache), _weights(cache, size)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = [str(server), "-m", str(weights), "--alias", "smollm2", "--host", "127.0.0.1", "--port", str(port)]
    command += ["-c", str(context_tokens), "-np", "1", "--no-webui"]
    command += ["--jinja", "--chat-template-file", str(_HERE / "tools.jinja")]
    log = cache / f"llama-{size}.log"
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            _wait_until_loaded(process, port, log)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()


def _llama_server(cache: Path) -> Path:
    prefix = cache / "llama.cpp"
    if not (prefix / "installed").exists():
        print("Installing llama.cpp from conda-forge, once (about 200 MB).", file=sys.stderr)
        with ThreadPoolExecutor() as elsewhere:  # The caller may be in an event loop of its own.
            elsewhere.submit(asyncio.run, _install(prefix)).result()
        (prefix / "installed").touch()
    return prefix / "bin" / "llama-server"


async def _install(prefix: Path) -> None:
    records = await rattler.solve(
        ["conda-forge"], ["llama.cpp * cpu*"], virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, prefix, show_progress=True)


def _weights(cache: Path, size: str) -> Path:
    weights = cache / f"SmolLM2-{size}.gguf"
    if not weights.exists():
        if not (uv := os.environ.get("UV") or shutil.which("uv")):
            sys.exit("Converting the model needs uv. Run this with `uv run`.")
        print(f"Downloading SmolLM2-{size}-Instruct, once ({DOWNLOADS[size]}), and converting it.", file=sys.stderr)
        draft = weights.with_suffix(".part")
        convert = [uv, "run", "-q", "--script", str(_HERE / "to_gguf.py"), f"HuggingFaceTB/SmolLM2-{size}-Instruct"]
        if subprocess.run([*convert, str(draft)], env={**os.environ, "HF_HUB_DISABLE_PROGRESS_BARS": "0"}).returncode:
            sys.exit("The model could not be fetched. Try again, or set a provider's key, such as OPENAI_API_KEY.")
        draft.replace(weights)
    return weights


def _wait_until_loaded(process: "subprocess.Popen[bytes]", port: int, log: Path) -> None:
    deadline = time.monotonic() + _LOAD_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(httpx.HTTPError):
            if httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success:
                return
        time.sleep(0.2)
    sys.exit(f"llama.cpp did not start; see {log}")
