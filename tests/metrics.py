"""Reads what a Temporal server has counted."""

import re
import socket
from collections import Counter

import httpx
from temporalio.api.workflowservice.v1 import ListSchedulesRequest

from tests.rig import eventually

MARKER = "ListSchedules"


class Metrics:
    def __init__(self):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self._port = listener.getsockname()[1]
        self.server_options = ["--metrics-port", str(self._port)]

    async def calls(self, client):
        """How often each of the server's methods has been called."""
        await self._catch_up(client)
        counted = self._read("service_requests", "operation")
        del counted[MARKER]
        return counted

    async def actions(self, client):
        """What Temporal Cloud would bill, by kind."""
        await self._catch_up(client)
        return self._read("action", "action_type")

    async def _catch_up(self, client):
        """The server publishes once a second. When it shows a call made now, it shows all earlier calls too."""
        before = self._read("service_requests", "operation")[MARKER]
        await client.temporal.workflow_service.list_schedules(ListSchedulesRequest(namespace="default"))
        await eventually(lambda: self._read("service_requests", "operation")[MARKER] > before)

    def _read(self, metric, label):
        text = httpx.get(f"http://127.0.0.1:{self._port}/metrics", trust_env=False).text
        counted = Counter()
        for written, count in re.findall(rf"^{metric}\{{(.*)\}} (\d+)$", text, re.MULTILINE):
            labels = dict(re.findall(r'(\w+)="(.*?)"', written))
            if labels.get("namespace") == "default" and labels.get("service_name") == "frontend":
                counted[labels[label]] += int(count)
        return counted
