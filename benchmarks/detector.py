"""Scores the repeat detector on recorded runs whose outcome is known.

    uv run benchmarks/detector.py FOLDER

FOLDER holds `*.jsonl.gz` files in the format of `headway scan`, each run with `"solved": true | false`.
"""

import gzip
import json
import subprocess
import sys
from collections import Counter
from pathlib import Path


def score(path: Path) -> Counter[str]:
    command = [sys.executable, "-m", "headway", "scan", "--json", str(path)]
    findings = subprocess.run(command, check=True, capture_output=True).stdout.splitlines()
    tally: Counter[str] = Counter()
    with gzip.open(path) as lines:
        for run, finding in zip(map(json.loads, lines), map(json.loads, findings), strict=True):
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


def main(folder: str) -> None:
    scores = {path.name.split(".")[0]: score(path) for path in sorted(Path(folder).glob("*.jsonl.gz"))}
    if not scores:
        sys.exit(f"{folder} holds no *.jsonl.gz file")
    print("| Source | Solved runs denied | Solved runs warned | Unsolved runs denied | Their calls saved |")
    print("|---|--:|--:|--:|--:|")
    for name, tally in [*scores.items(), ("all", sum(scores.values(), Counter[str]()))]:
        print(row(name, tally))


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
