"""Counters. The SDK leaves them out while it replays."""

from temporalio import workflow


def count(name: str, amount: int = 1, **labels: str) -> None:
    if amount:
        workflow.metric_meter().create_counter(f"headway_{name}").add(amount, labels)
