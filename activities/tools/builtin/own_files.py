"""The files through which a model could reach headway's state, or change its own rules."""

import ast
import glob
import importlib.util
import os
import re
import shlex
import sys
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import islice, pairwise
from pathlib import Path

from headway._setup.config import FILE_NAME
from headway._setup.project import Project

_IMPORTABLE = (".py", ".pyc", ".so", ".pth")
_LOADED_AT_START = {"sitecustomize", "usercustomize"}
_MAX_MATCHES = 1000


class OwnFiles:
    """Paths are compared by the file that they lead to, so that links and letter case cannot get round a check."""

    def __init__(self, project: Project, store: Path | None) -> None:
        self._project = project
        self._store = (
            [store.with_name(store.name + end) for end in ("", "-wal", "-shm", "-journal", ".lock")] if store else []
        )

    def is_state(self, path: Path, workspace: Path) -> bool:
        """Says whether the path is headway's own state, which no approval lets a tool touch."""
        home = self._project.home
        folder = home / "temporal" if workspace.is_relative_to(home) else home
        return ".headway" in _parts(path, workspace) or _is_within(path, [folder, *self._store])

    def is_secret(self, path: Path, workspace: Path) -> bool:
        return any(part.startswith(".env") for part in _parts(path, workspace)) or _is_within(
            path, self._matching(workspace, ".env*", Path.is_file)
        )

    def sets_the_rules(self, path: Path, workspace: Path) -> bool:
        """Says whether writing the path could change headway's configuration, a skill, or code that the worker runs."""
        project = self._project
        parts = _parts(path, workspace)
        if path.name.casefold() == FILE_NAME or any(part == ".git" or part.startswith(".env") for part in parts):
            return True
        named = [project.config_file or project.folder / FILE_NAME, *self._servers_files()]
        named += [folder for agent in project.agents.values() for folder in project.skill_folders(agent)]
        linked = [*self._matching(workspace, ".git", Path.exists), *self._matching(workspace, ".env*", Path.exists)]
        return _is_within(path, [*named, *linked]) or self._is_code(path, workspace)

    def are_named_in(self, line: str, workspace: Path) -> bool:
        """Says whether a command line names a protected file. It is for commands that would run without approval."""
        plain = shlex.split(line)[1:]
        words = {part for word in plain for part in (word, *re.split("[=:]", word))}
        words |= {word[at:] for word in plain if word.startswith("-") for at in range(2, 8)}  # As in `sort -roFILE`.
        folders = [word for word in plain if os.path.isdir(workspace / word)]  # As in `cp FILE .`.
        words |= {os.path.join(folder, os.path.basename(word)) for folder in folders[-1:] for word in plain}
        for pattern in map(os.path.expanduser, filter(None, words)):
            for name in [pattern, *islice(glob.iglob(pattern, root_dir=workspace), _MAX_MATCHES)]:
                paths = [workspace / name, Path(os.path.realpath(workspace / name))]
                if any(self.is_state(path, workspace) or self.is_secret(path, workspace) for path in paths):
                    return True
                if self.sets_the_rules(paths[1], workspace):
                    return True
        return False

    def _servers_files(self) -> list[Path]:
        """Gives the files of the MCP servers: their scripts, and the modules that they run with `-m`."""
        folder = self._project.folder
        words = [word for server in self._project.config.mcp.values() for word in server.command]
        modules = [module.partition(".")[0] for option, module in pairwise(words) if option == "-m"]
        scripts = [folder / word for word in words if os.path.isfile(folder / word)]
        return [*scripts, *(folder / f"{module}{end}" for module in modules for end in ("", ".py"))]

    def _matching(self, workspace: Path, pattern: str, matches: Callable[[Path], bool]) -> list[Path]:
        return [path for folder in {workspace, self._project.folder} for path in folder.glob(pattern) if matches(path)]

    def _is_code(self, path: Path, workspace: Path) -> bool:
        """Says whether this process has imported the file, may import it later, or has a module that it shadows."""
        prefix = Path(sys.prefix).resolve()
        if not workspace.is_relative_to(prefix) and _is_within(path, [prefix]):
            return True
        if path.suffix.casefold() not in _IMPORTABLE:
            return False
        modules = list(sys.modules.values())
        files = [file for module in modules if isinstance(file := getattr(module, "__dict__", {}).get("__file__"), str)]
        if _is_within(path, map(Path, files)):
            return True
        folders = {Path(entry).resolve() for entry in sys.path}
        names = {_top_name(path.relative_to(folder)) for folder in folders if path.is_relative_to(folder)}
        own = [
            file for file in files if Path(file).is_relative_to(self._project.folder) and "site-packages" not in file
        ]
        imported = {
            *sys.stdlib_module_names,
            *_LOADED_AT_START,
            *(name.partition(".")[0] for name in list(sys.modules)),
        }
        imported.update(name for file in own for name in _imports_of(file))
        scripts = [script for script in self._servers_files() if script.suffix == ".py"]
        if any(
            path.is_relative_to(s.parent) and _top_name(path.relative_to(s.parent)) in _imports_of(str(s))
            for s in scripts
        ):
            return True
        return bool(names & {name.casefold() for name in imported}) or any(map(_is_installed, names))


def _parts(path: Path, workspace: Path) -> list[str]:
    return [part.casefold() for part in (path.relative_to(workspace) if path.is_relative_to(workspace) else path).parts]


def _is_within(path: Path, places: Iterable[Path]) -> bool:
    lineage = [path, *path.parents]
    identities = set(map(_identity, lineage))
    return any(_identity(place) in identities for place in places)


def _identity(path: Path) -> object:
    """Identifies a file by its device and inode or, if it does not exist, by its real path."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return os.path.realpath(path).casefold()
    return status.st_dev, status.st_ino


def _top_name(relative: Path) -> str:
    return next((part for part in relative.parts if part != "__pycache__"), "").partition(".")[0].casefold()


def _is_installed(name: str) -> bool:
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):  # No module can be found under this name.
        return False
    return spec is not None and "site-packages" in (spec.origin or "")


@lru_cache(maxsize=1024)
def _imports_of(file: str) -> frozenset[str]:
    """Gives the top-level modules that a file imports, including in functions that have yet to run."""
    try:
        nodes = list(ast.walk(ast.parse(Path(file).read_bytes())))
    except (OSError, SyntaxError, ValueError):  # The file is not readable Python source, so it shows no imports.
        return frozenset()
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module]
    return frozenset(name.partition(".")[0] for name in names)
