"""Reads the files of an agent's skills. An agent gets this tool by having some."""

import os
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from headway._setup.file import File, media_type_of
from headway._setup.skills import SKILL_FILE, Skill, text_of
from headway._setup.tool import Tool, tool
from headway._types.errors import InvalidInput, ToolFailed, unknown
from headway._types.text import preview

_MAX_LISTED = 100


def read_skill_among(skills: Mapping[str, Skill]) -> Tool[..., Any]:
    @tool(effect="read")
    def read_skill(name: str, path: str = SKILL_FILE) -> str | File:
        """Read a skill's instructions, or another of its files.

        Args:
            name: The skill's name.
            path: Relative to the skill's folder.
        """
        if name not in skills:
            raise ToolFailed(unknown("skill", name, skills))
        skill = skills[name]
        try:
            if path not in (SKILL_FILE, skill.file):
                return _content(skill, _inside(skill, path))
            others = _listing(skill, skill.folder)
            text = text_of(_inside(skill, skill.file))
        except (InvalidInput, ValueError, OSError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise ToolFailed(f"cannot read {preview(path)} of {name}: {cause}") from None
        return f"{text.rstrip()}\n\n[The skill's other files:\n{others}]" if others else text

    return read_skill


def _content(skill: Skill, file: Path) -> str | File:
    if file.is_dir():
        return _listing(skill, file) or "No files."
    if not file.is_file():
        raise InvalidInput(f"there is no such file; the skill has:\n{skill.file}\n{_listing(skill, skill.folder)}")
    with file.open("rb") as binary:
        opening = binary.read(100)
    return File.from_path(file) if media_type_of(opening) else text_of(file)


def _inside(skill: Skill, path: str) -> Path:
    """Hidden files count as outside, since a skill's folder may be a checkout, with its `.git` and `.env`."""
    written = Path(os.path.normpath(skill.folder / path.replace("\\", "/")))
    real = Path(os.path.realpath(written))
    if not (written.is_relative_to(skill.folder) and real.is_relative_to(skill.folder)):
        raise InvalidInput("it is outside the skill's folder")
    if any(part.startswith(".") for part in written.relative_to(skill.folder).parts):
        raise InvalidInput("it is a hidden file")
    return real


def _listing(skill: Skill, folder: Path) -> str:
    names = list(islice(_files(skill, folder), _MAX_LISTED + 1))
    return "\n".join(names[:_MAX_LISTED] + ["…"] * (len(names) > _MAX_LISTED))


def _files(skill: Skill, folder: Path) -> Iterator[str]:
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(files):
            relative = (Path(parent) / name).relative_to(skill.folder).as_posix()
            if not name.startswith(".") and relative != skill.file:
                yield relative
