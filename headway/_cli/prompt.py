"""Reads a line from the terminal while the worker goes on working."""

import asyncio
import os
import sys

from headway._cli.output import note
from headway._types.requests import MAX_MESSAGE_BYTES


async def read_line(prompt: str) -> str | None:
    """None at the end of the input."""
    if sys.stdin.isatty():
        note(prompt, "bold", end="")
    loop, descriptor, line = asyncio.get_running_loop(), sys.stdin.fileno(), bytearray()
    readable = asyncio.Event()
    try:
        loop.add_reader(descriptor, readable.set)
        await readable.wait()
    except PermissionError:  # A regular file, which is always ready.
        pass
    finally:
        loop.remove_reader(descriptor)
    # Byte by byte, since a buffer would swallow the lines that follow.
    while len(line) <= MAX_MESSAGE_BYTES and (byte := os.read(descriptor, 1)) != b"\n":
        if not byte:
            return line.decode(errors="replace") if line else None
        line += byte
    return line.decode(errors="replace").rstrip("\r")
