"""Usage: uv run python -m tests.chaos [--turns N] [--sabotage] SEED…"""

import argparse
import shutil
import sys
import tempfile
import time
from pathlib import Path

from temporalio.runtime import Runtime, TelemetryConfig

from tests.chaos.runner import run

parser = argparse.ArgumentParser(prog="python -m tests.chaos")
parser.add_argument("seeds", type=int, nargs="+")
parser.add_argument("--turns", type=int, default=200)
parser.add_argument("--sabotage", action="store_true", help="break a promise on purpose, to see it caught")
options = parser.parse_args()

Runtime.set_default(Runtime(telemetry=TelemetryConfig(logging=None)))  # It would log every retry of an outage.
failed = False
for seed in options.seeds:
    folder, began = Path(tempfile.mkdtemp(prefix=f"headway-chaos-{seed}-")), time.monotonic()
    happened, broken = run(seed, options.turns, folder, options.sabotage)
    print(f"seed {seed}: {'BROKEN' if broken else 'kept'} in {time.monotonic() - began:.0f} s; {happened}", flush=True)
    if broken:
        failed = True
        print(*broken[:20], f"The logs and the stores are in {folder}", sep="\n", flush=True)
    else:
        shutil.rmtree(folder)
sys.exit(failed)
