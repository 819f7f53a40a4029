"""The shell tool. It is no sandbox: a command can do whatever the worker's user can."""

import asyncio
import itertools
import os
import signal
from contextlib import suppress

from headway._setup.tool import Call, tool
from headway._types.errors import ToolFailed
from headway.policies import wording
from headway.policies.backoff import Backoff
from headway.policies.context.large_results import as_text

MAX_OUTPUT_BYTES = 8 << 20
_SHOWING = Backoff(0.25, 10, 1.04)  # The pauses grow, so that a long command does not use up its progress events.


@tool(approval="always", timeout=120)
async def shell(call: Call, command: str) -> str:
    """Run a shell command in the workspace, and return its output."""
    loop = asyncio.get_running_loop()
    transport, process = await loop.subprocess_shell(
        _Process,
        command,
        cwd=call.workspace,
        env={name: value for name, value in os.environ.items() if name not in call._secret_variables},
        stdin=asyncio.subprocess.DEVNULL,
        stderr=asyncio.subprocess.STDOUT,
        start_new_session=True,
    )
    showing = asyncio.create_task(_show_output(call, process))
    try:
        # This ends just before the tool's own time-out, after which the outcome would count as unknown.
        in_time, _ = await asyncio.wait([process.exited], timeout=call._timeout * 0.95)
    finally:
        showing.cancel()
        with suppress(ProcessLookupError, PermissionError):  # The process group is gone, or cannot be signalled.
            os.killpg(transport.get_pid(), signal.SIGKILL)
        await asyncio.wait([process.drained], timeout=min(1, call._timeout * 0.03))
        transport.close()
    output = as_text(bytes(process.output))
    if process.dropped:
        output += f"\n[Cut: {process.dropped:,} more bytes of output were not kept.]"
    if not in_time:
        raise ToolFailed(
            f"the command timed out after {call._timeout:g} s, and was killed. {wording.PARTLY_DONE}\n{output}"
        )
    status = transport.get_returncode()
    if status:
        killed = f", killed by a signal. {wording.PARTLY_DONE}" if status < 0 else ""
        raise ToolFailed(f"exit status {status}{killed}\n{output}")
    return output


async def _show_output(call: Call, process: "_Process") -> None:
    """Reports the output as progress, in whole lines, so that an API key is never cut in two and left unmasked."""
    shown = 0
    for pauses in itertools.count():
        await asyncio.sleep(_SHOWING.after(pauses))
        end = process.output.rfind(b"\n") + 1
        if end > shown:
            call.progress(process.output[shown:end].decode(errors="replace"))
            shown = end


class _Process(asyncio.SubprocessProtocol):
    """Tells the shell's exit from the end of its output, which a background job can hold open."""

    def __init__(self) -> None:
        loop = asyncio.get_running_loop()
        self.exited: asyncio.Future[None] = loop.create_future()
        self.drained: asyncio.Future[None] = loop.create_future()
        self.output = bytearray()
        self.dropped = 0

    def pipe_data_received(self, fd: int, data: bytes | str) -> None:
        assert isinstance(data, bytes)
        room = MAX_OUTPUT_BYTES - len(self.output)
        self.output += data[:room]
        self.dropped += max(0, len(data) - room)

    def process_exited(self) -> None:
        self.exited.set_result(None)

    def connection_lost(self, exc: Exception | None) -> None:
        self.drained.set_result(None)
