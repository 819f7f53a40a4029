"""The on-call agent. Serve it with `headway worker agent:oncall`."""

import os
from pathlib import Path

import httpx

import headway


@headway.tool(effect="poll")
def check(service: str) -> str:
    """Say whether a service is healthy."""
    return httpx.get(f"{os.environ['OPS_URL']}/health", params={"service": service}).raise_for_status().text


@headway.tool(approval="always")
def restart(service: str) -> str:
    """Restart a service."""
    return httpx.post(f"{os.environ['OPS_URL']}/restarts", json={"service": service}).raise_for_status().text


@headway.tool
def run_ci(call: headway.Call, pipeline: str) -> headway.Deferred:
    """Run a CI pipeline, and give its result."""
    job = {"pipeline": pipeline, "callback": f"{os.environ['WEBHOOKS_URL']}/results/{call.token}"}
    httpx.post(f"{os.environ['OPS_URL']}/jobs", json=job).raise_for_status()
    return headway.Deferred(f"CI is running the pipeline {pipeline}.", timeout=7200)


oncall = headway.Agent(
    name="oncall",
    instructions="You are on call. Follow the runbook that fits the alert, and keep your reports short.",
    models=["scripted/model"],
    tools=[check, restart, run_ci, "sleep"],
    skills=[Path(__file__).with_name("runbooks")],
)
