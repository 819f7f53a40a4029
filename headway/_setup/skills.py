"""Reads the name and description of each Agent Skill (https://agentskills.io) in some folders."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import yaml

from headway._setup.encoding import decoded
from headway._types.errors import InvalidInput
from headway._types.text import well_formed

SKILL_FILE = "SKILL.md"
MAX_SKILLS = 200
MAX_FILE_BYTES = 1 << 20
_FIELDS_READ = ("name", "description", "disable-model-invocation")
_MAX_DEPTH = 3
_MAX_FRONT_MATTER_CHARS = 16_000
_MAX_DESCRIPTION_CHARS = 4096  # The format allows 1,024, and published skills go past that.
_NAME = re.compile(r"\w[\w .:-]{0,63}")
_FRONT_MATTER = re.compile(r"\s*+---[^\S\n]*+\n(.*?)^(?:---|\.\.\.)[^\S\n]*+$", re.DOTALL | re.MULTILINE)
# A field's first line, and the indented or blank lines that continue it.
_FIELD = re.compile(r"^(?P<name>[\w-]++) *+:(?P<value>.*+(?>(?:\n(?: .*+|-  ?.*+|$))*))", re.MULTILINE)


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    folder: Path  # With links resolved.
    file: str  # Its SKILL.md, in whatever letter case it was saved.


def load(folders: Iterable[Path]) -> dict[str, Skill]:
    """Gives the skills by name. Raises InvalidInput, which names the file or the folder at fault."""
    skills: dict[str, Skill] = {}
    for folder in folders:
        try:
            files = list(_skill_files(folder, _MAX_DEPTH))
        except OSError as error:
            raise InvalidInput(f"cannot read the skills in {error.filename}: {error.strerror}") from None
        if not files:
            raise InvalidInput(f"there is no {SKILL_FILE} in {folder}, or in the folders within it")
        for file in files:
            skill = _read(file)
            if skill is None:
                continue
            other = skills.setdefault(skill.name, skill)
            if other != skill:
                raise InvalidInput(f"{file} and {other.folder / other.file} both name their skill {skill.name}")
            if len(skills) > MAX_SKILLS:
                raise InvalidInput(f"with {file}, there are over {MAX_SKILLS} skills, and each joins every request")
    return skills


def text_of(file: Path) -> str:
    """Raises InvalidInput, whose message does not name the file."""
    if not file.is_file():
        raise InvalidInput("it is not a file")
    if file.stat().st_size > MAX_FILE_BYTES:
        raise InvalidInput(f"it is over the limit of {MAX_FILE_BYTES >> 20} MiB")
    try:
        with file.open("rb") as binary:
            return decoded(binary).read()
    except OSError as error:
        raise InvalidInput(str(error.strerror)) from None
    except UnicodeError:
        raise InvalidInput("it is not Unicode text; save it as UTF-8") from None


def _skill_files(folder: Path, depth: int) -> Iterator[Path]:
    entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
    own = [entry for entry in entries if entry.name.casefold() == SKILL_FILE.casefold()]
    if own:
        yield own[0]
    elif depth:
        for inner in filter(Path.is_dir, entries):
            yield from _skill_files(inner, depth - 1)


def _read(file: Path) -> Skill | None:
    """Gives None for a skill that its author has kept for people to start."""
    folder = file.parent.resolve()
    try:
        if not Path(os.path.realpath(file)).is_relative_to(folder):
            raise InvalidInput("it is a link that leads out of its folder; link the whole folder instead")
        fields = _front_matter(text_of(file))
        if str(fields.get("disable-model-invocation")).lower() in ("true", "yes"):
            return None
        name = fields.get("name") or folder.name
        description = fields.get("description")
        if not (isinstance(name, str) and _NAME.fullmatch(name.strip())):
            raise InvalidInput("its name must be up to 64 letters, digits and hyphens")
        if not (isinstance(description, str) and description.strip()):
            raise InvalidInput("it needs a description, as text, which tells the model when to read it")
        if len(description) > _MAX_DESCRIPTION_CHARS:
            raise InvalidInput(f"its description is over {_MAX_DESCRIPTION_CHARS:,} characters")
    except InvalidInput as error:
        raise InvalidInput(f"cannot use the skill {file}: {error}") from None
    return Skill(name.strip(), " ".join(well_formed(description).split()), folder, file.name)


def _front_matter(text: str) -> dict[str, object]:
    found = _FRONT_MATTER.match(text[:_MAX_FRONT_MATTER_CHARS])
    if found is None:
        raise InvalidInput(
            "it must begin with its name and description between two lines of ---, "
            f"within {_MAX_FRONT_MATTER_CHARS:,} characters"
        )
    fields = _FIELD.finditer(found[1].expandtabs(2).replace("\xa0", " "))
    return {field["name"]: _value(field["value"]) for field in fields if field["name"] in _FIELDS_READ}


def _value(written: str) -> object:
    """Reads one field as YAML, or else as plain text.

    People write "Use when: #alerts is busy", which YAML refuses or cuts short, and which other agents accept.
    """
    is_inline = bool(written.partition("\n")[0].strip())
    with suppress(yaml.YAMLError, RecursionError):  # Then the field is read as plain text, below.
        value = yaml.load(f"field: {written}", yaml.BaseLoader)["field"]  # It makes only texts, lists and mappings.
        is_cut_short = written.lstrip()[:1] not in "\"'>|" and re.search(r" #\S", written)
        if not is_inline or (isinstance(value, str) and not is_cut_short):
            return value
    return written.strip()
