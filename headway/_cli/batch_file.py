"""Reads and checks a batch's file, all of it before anything starts."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import StrictInt, StrictStr

from headway._setup.encoding import decoded
from headway._setup.file import File, check_together
from headway._types.base import Strict
from headway._types.errors import InvalidInput, UsageError, parse
from headway._types.requests import Labels, TurnRequest
from headway._types.text import digest

MAX_LINES = 100_000
MAX_FILE_BYTES = 256 << 20
_MAX_LINE_CHARS = 8 << 20


class _Line(Strict):
    id: StrictStr | StrictInt
    message: str
    context: Any = None
    labels: Labels | None = None
    files: list[Path] | None = None


@dataclass(frozen=True)
class Job:
    id: str | int
    name: str  # A digest of the id and the content, so that a line which has been edited gets a new turn.
    request: TurnRequest
    files: tuple[Path, ...]

    def message_id(self, attempt: int) -> str:
        return self.name if attempt == 1 else f"{self.name}-{attempt}"


def read_jobs(path: Path) -> list[Job]:
    jobs: list[Job] = []
    first_seen: dict[str, int] = {}
    for number, text in _lines(path):
        try:
            job = _job(text, path.parent)
            if (first := first_seen.setdefault(str(job.id), number)) != number:
                raise InvalidInput(f"its id is also that of line {first}")
        except UsageError as error:
            raise InvalidInput(f"{path}, line {number}: {error}") from None
        jobs.append(job)
        if len(jobs) > MAX_LINES:
            raise InvalidInput(f"{path} has over {MAX_LINES:,} messages; split it")
    if not jobs:
        raise InvalidInput(f"{path} has no messages")
    return jobs


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yields each line that is not blank, with its number."""
    read = 0
    try:
        with path.open("rb") as binary:
            lines = iter(partial(decoded(binary, errors="surrogateescape").readline, _MAX_LINE_CHARS), "")
            for number, line in enumerate(lines, 1):
                read += len(line)
                if read > MAX_FILE_BYTES or len(line) == _MAX_LINE_CHARS:
                    raise InvalidInput(f"{path}, line {number}: a line may take 8 MiB, and the file 256 MiB")
                if text := line.removeprefix("\ufeff").strip():  # Joined files have a byte-order mark each.
                    yield number, text
    except (OSError, UnicodeError) as error:
        raise InvalidInput(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None


def _job(text: str, folder: Path) -> Job:
    try:
        text.encode()
        fields = json.loads(text, strict=False)
    except UnicodeError:
        raise InvalidInput("it is not UTF-8; save the file as that") from None
    except (ValueError, RecursionError) as error:
        problem = f"{error.msg}, at column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
        raise InvalidInput(f"each line must be one JSON object ({problem})") from None
    line = parse(_Line, fields, "bad line")
    paths = tuple(folder / os.path.expanduser(each) for each in line.files or ())
    files = [File.from_path(each) for each in paths]
    check_together(files)
    content = {"message": line.message, "context": line.context, "labels": line.labels or {}}
    refs = [{"media_type": file.media_type, "digest": file._ref.digest} for file in files]
    request = parse(TurnRequest, content | {"files": refs}, "bad line")
    name = f"batch-{digest(str(line.id), request.fingerprint, request.context, request.labels, length=24)}"
    return Job(line.id, name, request, paths)
