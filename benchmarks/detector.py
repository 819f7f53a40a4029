"""Scores the repeat detector on recorded runs whose outcome is known.

    uv run benchmarks/detector.py FOLDER [tuning | held-out]

FOLDER holds `*.jsonl.gz` files in the format of `headway scan`, each run with `"solved": true | false`.
A run's id begins with SOURCE/TASK, and a hash of that puts each task in the tuning half or the held-out half.
"""

import gzip
import hashlib
import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

HALVES = ("tuning", "held-out")


def half_of(run_id: str) -> str:
    task = "/".join(run_id.split("/")[:2])
    return HALVES[hashlib.sha256(task.encode()).digest()[0] % 2]


def score(path: Path, half: str | None) -> Counter[str]:
    command = [sys.executable, "-m", "headway", "scan", "--json", str(path)]
    findings = subprocess.run(command, check=True, capture_output=True).stdout.splitlines()
    tally: Counter[str] = Counter()
    with gzip.open(path) as lines:
        for run, finding in zip(map(json.loads, lines), map(json.loads, findings), strict=True):
            if half and half_of(run["id"]) != half:
                continue
            stopped = finding["stop_after"] is not None
            if run["solved"]:
                tally.update(solved=1, solved_stopped=stopped, solved_warned=finding["warn_after"] is not None)
            elif run["solved"] is False:
                calls = sum(len(message.get("tool_calls") or ()) for message in run["messages"])
                saved = max(0, calls - finding["stop_after"] - 1) if stopped else 0
                tally.update(unsolved=1, unsolved_stopped=stopped, calls=calls, saved=saved)
    return tally


def row(name: str, tally: Counter[str]) -> str:
    return (
        f"| {name} | {tally['solved_stopped']} of {tally['solved']} | {tally['solved_warned']} "
        f"| {tally['unsolved_stopped']} of {tally['unsolved']} | {tally['saved'] / max(tally['calls'], 1):.1%} |"
    )


def main(folder: str, half: str | None = None) -> None:
    scores = {path.name.split(".")[0]: score(path, half) for path in sorted(Path(folder).glob("*.jsonl.gz"))}
    if not scores:
        sys.exit(f"{folder} holds no *.jsonl.gz file")
    print("| Source | Solved runs denied | Solved runs warned | Unsolved runs denied | Their calls saved |")
    print("|---|--:|--:|--:|--:|")
    for name, tally in [*scores.items(), ("all", sum(scores.values(), Counter[str]()))]:
        print(row(name, tally))


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3) or not set(sys.argv[2:]) <= set(HALVES):
        sys.exit(__doc__)
    main(*sys.argv[1:])
