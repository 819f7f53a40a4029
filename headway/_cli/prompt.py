"""Reads a line while the worker goes on working."""

import asyncio
import io
import sys
import termios
from functools import cache
from typing import TYPE_CHECKING

from headway._types.requests import MAX_MESSAGE_BYTES
from headway.activities.threads import in_thread

if TYPE_CHECKING:
    from prompt_toolkit import PromptSession


_drafts: dict[str, str] = {}  # What had been typed at each prompt when it was taken away, to show something else.


async def read_line(prompt: str) -> str | None:
    """Gives the next line of input, or None at the end of the input."""
    if not is_a_terminal():
        line = await in_thread(lambda: _unbuffered().readline(MAX_MESSAGE_BYTES + 1))
        return line.decode(errors="replace").rstrip("\r\n") if line else None
    try:
        return await _session(prompt).prompt_async(handle_sigint=False, default=_drafts.pop(prompt, ""))
    except asyncio.CancelledError:
        _drafts[prompt] = _session(prompt).default_buffer.text
        raise
    except EOFError:
        return None
    except KeyboardInterrupt:  # The terminal is raw, so Ctrl-C came as a key.
        raise asyncio.CancelledError from None


def is_a_terminal() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty()


async def ask(prompt: str) -> str | None:
    """Reads the answer to a question. Earlier keystrokes are dropped, since they could approve a call."""
    from prompt_toolkit.input.typeahead import clear_typeahead

    termios.tcflush(sys.stdin, termios.TCIFLUSH)
    clear_typeahead(_session(prompt).input)
    return await read_line(prompt)


@cache
def _unbuffered() -> io.FileIO:
    """Gives standard input with no buffer. A thread that waited in a buffered reader would keep Python from exiting."""
    return io.FileIO(sys.stdin.fileno(), closefd=False)


@cache
def _session(prompt: str) -> "PromptSession[str]":
    """Gives one session for each prompt, so that each has its own history."""
    from prompt_toolkit import PromptSession
    from prompt_toolkit.output import create_output

    return PromptSession([("bold", prompt)], output=create_output(sys.stderr))
