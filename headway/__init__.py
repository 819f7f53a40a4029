"""LLM agents on Temporal that survive crashes and outages, and stop when they get nowhere."""

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from headway import events as events
    from headway._client.client import Client
    from headway._client.connect import connect
    from headway._client.handle import TurnHandle
    from headway._setup.agent import Agent
    from headway._setup.deferred import Deferred
    from headway._setup.file import File
    from headway._setup.hooks import Hooks
    from headway._setup.tool import Call, Run, Tool, tool
    from headway._types.errors import (
        ApprovalRequired,
        Blocked,
        Conflict,
        HeadwayError,
        InvalidInput,
        LoopDetected,
        NotFound,
        OutcomeUnknown,
        Refused,
        Unavailable,
    )
    from headway._types.settings import Limits
    from headway._types.turn import Event, Status, StopCode, Turn
    from headway.guards._detector import Detector
    from headway.policies.detector.normalizers import normalize_pytest_ids
    from headway.workers.plugin import Plugin
    from headway.workflows.execute import execute_turn

    __version__: str

__all__ = [
    "Agent",
    "ApprovalRequired",
    "Blocked",
    "Call",
    "Client",
    "Conflict",
    "Deferred",
    "Detector",
    "Event",
    "File",
    "HeadwayError",
    "Hooks",
    "InvalidInput",
    "Limits",
    "LoopDetected",
    "NotFound",
    "OutcomeUnknown",
    "Plugin",
    "Refused",
    "Run",
    "Status",
    "StopCode",
    "Tool",
    "Turn",
    "TurnHandle",
    "Unavailable",
    "connect",
    "execute_turn",
    "normalize_pytest_ids",
    "tool",
]

# Imported on first use, so that `headway --help` answers at once.
_MODULES = {
    "_client.client": ["Client"],
    "_client.connect": ["connect"],
    "_client.handle": ["TurnHandle"],
    "_setup.agent": ["Agent"],
    "_setup.deferred": ["Deferred"],
    "_setup.file": ["File"],
    "_setup.hooks": ["Hooks"],
    "_setup.tool": ["Call", "Run", "Tool", "tool"],
    "_types.errors": [
        "ApprovalRequired",
        "Blocked",
        "Conflict",
        "HeadwayError",
        "InvalidInput",
        "LoopDetected",
        "NotFound",
        "OutcomeUnknown",
        "Refused",
        "Unavailable",
    ],
    "_types.settings": ["Limits"],
    "_types.turn": ["Event", "Status", "StopCode", "Turn"],
    "guards._detector": ["Detector"],
    "policies.detector.normalizers": ["normalize_pytest_ids"],
    "workers.plugin": ["Plugin"],
    "workflows.execute": ["execute_turn"],
}

if not TYPE_CHECKING:

    def _load(module: str, name: str) -> object:
        """First use may be in a user's workflow. Unlike importlib, `__import__` goes through its sandbox's importer."""
        workflow = sys.modules.get("temporalio.workflow")
        if not (hasattr(workflow, "unsafe") and workflow.unsafe.in_sandbox()):
            return __import__(module, fromlist=[name])
        with workflow.unsafe.sandbox_unrestricted(), workflow.unsafe.imports_passed_through():
            return __import__(module, fromlist=[name])

    def __getattr__(name: str) -> object:
        if name == "__version__":
            from importlib.metadata import version

            return version("headway")
        if name == "events":
            return _load("headway.events", "DATA")
        for module, names in _MODULES.items():
            if name in names:
                return getattr(_load(f"headway.{module}", name), name)
        raise AttributeError(f"module 'headway' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
