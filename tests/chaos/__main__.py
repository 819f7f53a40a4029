"""Usage: uv run python -m tests.chaos [--turns N] [--release COMMIT] [--sabotage] SEED…"""

import argparse
import shutil
import sys
import tempfile
import time
from pathlib import Path

from temporalio.runtime import Runtime, TelemetryConfig

from tests.chaos.runner import run
from tests.fixtures.open_turns import install

parser = argparse.ArgumentParser(prog="python -m tests.chaos")
parser.add_argument("seeds", type=int, nargs="+")
parser.add_argument("--turns", type=int, default=200)
parser.add_argument("--sabotage", action="store_true", help="break a promise on purpose, to see it caught")
parser.add_argument("--release", metavar="COMMIT", help="put the workers of that commit on trial")
options = parser.parse_args()

Runtime.set_default(Runtime(telemetry=TelemetryConfig(logging=None)))  # It would log every retry of an outage.
failed = False
for seed in options.seeds:
    folder, began = Path(tempfile.mkdtemp(prefix=f"headway-chaos-{seed}-")), time.monotonic()
    release = options.release and install(options.release, folder)
    happened, broken = run(seed, options.turns, folder, release=release, sabotage=options.sabotage)
    print(f"seed {seed}: {'BROKEN' if broken else 'kept'} in {time.monotonic() - began:.0f} s; {happened}", flush=True)
    if broken:
        failed = True
        for promise, breaches in broken.items():
            print(f"  {promise}: {len(breaches)} breach(es)", *(line[:300] for line in breaches[:5]), sep="\n    ")
        print(f"The logs and the stores are in {folder}", flush=True)
    else:
        shutil.rmtree(folder)
sys.exit(failed)
