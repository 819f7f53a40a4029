"""Adds the hook to a project's settings, and keeps all else that is there."""

import json
import re
import shlex
import sys
from pathlib import Path
from typing import Any

from headway._hooks import files, programs
from headway._types.errors import InvalidInput


def install(name: str, shadow: bool, project: Path) -> Path:
    program = programs.BY_NAME[name]
    path = (project / program.settings).resolve()
    # Without -P, a `headway` folder or file in the project would be imported in place of this package.
    command = shlex.join([sys.executable, "-P", "-m", "headway", "hook", name, *(["--shadow"] if shadow else [])])
    try:
        saved = path.read_bytes() if path.exists() else b""
        settings = json.loads(saved) if saved.removeprefix(b"\xef\xbb\xbf").strip() else {}
        hooks = settings.setdefault("hooks", {})
        for event in program.events:
            ours = {"hooks": [{"type": "command", "command": command, "timeout": program.timeout}]}
            hooks[event] = [*_without_ours(hooks.get(event, []), name), ours]
        path.parent.mkdir(parents=True, exist_ok=True)
        files.replace(path, json.dumps(settings, indent=2, ensure_ascii=False) + "\n")
    except (OSError, ValueError) as error:
        raise InvalidInput(f"cannot add the hook to {path}, which is left as it was: {error}") from None
    except (AttributeError, TypeError):
        raise InvalidInput(f'cannot add the hook to {path}: it must hold {{"hooks": {{EVENT: [{{…}}]}}}}') from None
    return path


def _without_ours(groups: list[Any], name: str) -> list[Any]:
    ours = re.compile(rf"headway'? hook {name}( --shadow)?$")
    kept = []
    for group in groups:
        others = [hook for hook in group.get("hooks", []) if not ours.search(str(hook.get("command")))]
        if others == group.get("hooks", []):
            kept.append(group)
        elif others:
            kept.append(group | {"hooks": others})
    return kept
