"""Saves and loads the recordings that `replay` works from."""

import os
from collections.abc import Sequence
from pathlib import Path

from pydantic import ValidationError

from headway._setup.encoding import decoded
from headway._types.errors import InvalidInput, problems_in
from headway._types.recordings import RecordedConversation, Recording
from headway._types.text import preview

MAX_BYTES = 256 << 20


def is_a_file(source: object) -> bool:
    """Whether this names a saved recording, and not a conversation."""
    return isinstance(source, os.PathLike) or (isinstance(source, str) and source.endswith(".json"))


def save(path: Path, conversations: Sequence[RecordedConversation]) -> None:
    """Writes a recording. It holds users' words, so a new file is readable only by its owner."""
    recording = Recording(format="headway-recording", version=1, conversations=tuple(conversations))
    data = recording.model_dump_json(indent=1).encode()
    if len(data) > MAX_BYTES:
        raise InvalidInput(f"the recording is over the limit of {MAX_BYTES >> 20} MiB; save fewer conversations in one")
    try:
        with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(data)
    except OSError as error:
        raise InvalidInput(f"cannot write {path}: {error.strerror}") from None


def load(path: Path) -> list[RecordedConversation]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InvalidInput(f"{path} is over the limit of {MAX_BYTES >> 20} MiB")
        with path.open("rb") as file:
            return list(Recording.model_validate_json(decoded(file).read(MAX_BYTES)).conversations)
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}") from None
    except (ValidationError, UnicodeError) as error:
        problem = problems_in(error) if isinstance(error, ValidationError) else "it is not text"
        raise InvalidInput(f"{path} is not a recording from `headway replay --save`: {preview(problem, 200)}") from None
