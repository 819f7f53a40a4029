"""Reads the name and description of each Agent Skill (https://agentskills.io) in some folders."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import yaml

from headway._setup.encoding import decoded
from headway._types.errors import InvalidInput
from headway._types.text import preview, well_formed

SKILL_FILE = "SKILL.md"
MAX_SKILLS = 200
MAX_FILE_BYTES = 1 << 20
_MAX_DEPTH = 3
_MAX_FRONT_MATTER_CHARS = 16_000
_MAX_DESCRIPTION_CHARS = 4096  # The format allows 1,024, and published skills go past that.
_NAME = re.compile(r"\w[\w .:-]{0,63}")
_FRONT_MATTER = re.compile(r"\s*+---[^\S\n]*+\n(.*?)^(?:---|\.\.\.)[^\S\n]*+$", re.DOTALL | re.MULTILINE)
_PLAIN_DESCRIPTION = re.compile(r"^description:[^\S\n]*+(?![>|][-+\d]*+\s*$)(.*(?:\n[^\S\n]+\S.*)*)", re.MULTILINE)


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


def _read(file: Path) -> Skill:
    folder = file.parent.resolve()
    try:
        if not Path(os.path.realpath(file)).is_relative_to(folder):
            raise InvalidInput("it is a link that leads out of its folder; link the whole folder instead")
        fields = _front_matter(text_of(file))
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
    written = found[1].expandtabs(2).replace("\xa0", " ")
    try:
        fields = _parsed(written)
    except InvalidInput:
        # People write "description: Use when: …", which YAML refuses and other agents accept.
        fields = _parsed(
            _PLAIN_DESCRIPTION.sub(lambda line: f"description: {json.dumps(line[1], ensure_ascii=False)}", written)
        )
    return fields


def _parsed(front_matter: str) -> dict[str, object]:
    try:
        fields = yaml.load(front_matter, yaml.BaseLoader)  # It makes only texts, lists and mappings.
    except (yaml.YAMLError, RecursionError) as error:
        raise InvalidInput(f"its front matter is not valid YAML: {preview(str(error), 300)}") from None
    if not isinstance(fields, dict):
        raise InvalidInput("its front matter must be lines such as `name: …` and `description: …`")
    return fields
