"""What the hook keeps on disk, for each project."""

import fcntl
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from headway._types.base import M, recorded
from headway._types.text import as_tool_name, digest

_KEPT_SECONDS = 7 * 86400
_MAX_LOG_BYTES = 1 << 20


def project_of(folder: Path) -> Path:
    """Gives the root of the git repository that holds the folder, or else the folder itself."""
    return next((each for each in (folder, *folder.parents) if (each / ".git").exists()), folder)


class Files:
    def __init__(self, project: Path) -> None:
        home = os.environ.get("HEADWAY_HOME")
        if not home:
            from platformdirs import user_state_dir

            home = user_state_dir("headway")
        name = f"{as_tool_name(project.name)}-{digest(str(project.resolve()))}"
        self._folder = Path(os.path.expanduser(home)) / "hooks" / name
        self.patterns = self._folder / "patterns.json"
        self.log = self._folder / "verdicts.jsonl"

    def session(self, *names: object) -> Path:
        """Gives the path of a session's file. When a new session begins, the files of old ones are deleted."""
        path = self._folder / f"session-{digest(names)}.json"
        if not path.exists():
            for old in self._folder.glob("session-*"):
                if old.stat().st_mtime < time.time() - _KEPT_SECONDS:
                    old.unlink()
        return path

    @contextmanager
    def locked(self) -> Iterator[None]:
        self._folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        with (self._folder / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def note(self, entry: dict[str, Any]) -> None:
        if self.log.exists() and self.log.stat().st_size > _MAX_LOG_BYTES:
            self.log.replace(self.log.with_suffix(".old.jsonl"))
        with self.log.open("a") as log:
            log.write(json.dumps(entry) + "\n")


def load(model: type[M], path: Path) -> M:
    """Reads a model from a file, or gives an empty one if the file is missing or damaged."""
    try:
        return recorded(model, path.read_text(encoding="utf-8"))
    except (FileNotFoundError, ValueError):
        return model()


def replace(path: Path, text: str) -> None:
    """Writes a file atomically, and keeps its permissions."""
    draft = path.with_name(f"{path.name}.new")
    draft.write_text(text, encoding="utf-8")
    if path.exists():
        draft.chmod(path.stat().st_mode)
    draft.replace(path)
