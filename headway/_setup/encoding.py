"""Opens text files as people really save them."""

import io
import json
from typing import IO, Any


def decoded(binary: Any, errors: str = "strict") -> IO[str]:
    """Reads UTF-8, -16 or -32, with or without a byte-order mark. Any line ending reads as a newline."""
    return io.TextIOWrapper(binary, json.detect_encoding(binary.peek(4)[:4]), errors)
