"""Finds Temporal's server program: by setting, then on PATH, then in the cache, then from conda-forge."""

import asyncio
import os
import shutil
import sys
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from headway._types.errors import HeadwayError, InvalidInput
from headway._types.text import preview

PACKAGE = "temporalio-cli >=1.7,<2"
_FETCH_SECONDS = 600


def find(setting: str | None) -> str:
    """Gives the path of Temporal's program. It may have to download that, so call it off the event loop."""
    if setting:
        if not (found := shutil.which(os.path.expanduser(setting))):
            raise InvalidInput(f"HEADWAY_TEMPORAL_BIN is {setting}, which is not a program; correct it or unset it")
        return os.path.abspath(found)
    if found := shutil.which("temporal"):
        return os.path.abspath(found)
    cache = user_cache_path("headway", ensure_exists=True)
    program = cache / "temporal"
    with FileLock(cache / "temporal.lock", timeout=2 * _FETCH_SECONDS):
        if not program.exists():
            print("headway: fetching Temporal's server, once (about 50 MB)", file=sys.stderr)
            asyncio.run(_fetch(program))
    return str(program)


async def _fetch(program: Path) -> None:
    problems = []
    for source in (_from_conda_forge, _from_temporal):
        scratch = program.with_name("fetching")
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir()
        try:
            # Moved into place last, so that a download cut short is never taken for the program.
            shutil.copy(await asyncio.wait_for(source(scratch), _FETCH_SECONDS), scratch / "ready")
            (scratch / "ready").replace(program)
            return
        except Exception as error:
            problems.append(preview(str(error) or type(error).__name__, 200))
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    raise HeadwayError(
        f"cannot fetch Temporal's server ({'; '.join(problems)}). "
        "Install the `temporal` command, or set HEADWAY_TEMPORAL_BIN or TEMPORAL_ADDRESS"
    )


async def _from_conda_forge(folder: Path) -> Path:
    import rattler

    records = await rattler.solve(["conda-forge"], [PACKAGE], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, folder / "prefix", show_progress=False)
    return folder / "prefix" / "bin" / "temporal"


async def _from_temporal(folder: Path) -> Path:
    from temporalio.testing import WorkflowEnvironment

    # The SDK downloads only as part of starting a server.
    await (await WorkflowEnvironment.start_local(download_dest_dir=str(folder))).shutdown()
    return next(folder.glob("temporal*"))
