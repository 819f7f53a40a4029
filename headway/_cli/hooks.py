"""`hook`. It reads no `headway.toml`, since the project is not headway's."""

from pathlib import Path

from headway._cli.output import Exit, note, say
from headway._hooks import PROGRAMS, events, files, install, programs
from headway._types.errors import InvalidInput, unknown


def hook(program: str, shadow: bool, installing: bool) -> int:
    if program not in PROGRAMS:
        note(f"headway: {unknown('program', program, PROGRAMS)}")
        return Exit.USAGE if installing else Exit.FAILED  # To an agent, 2 means that the call is denied.
    if not installing:
        events.answer_one(program, shadow)
        return Exit.COMPLETED
    try:
        say(f"Added the hook to {install.install(program, shadow, Path.cwd())}")
    except InvalidInput as error:
        note(f"headway: {error}")
        return Exit.USAGE
    project = Path.cwd() if programs.BY_NAME[program].folder_variable else files.project_of(Path.cwd())
    say(f"Its warnings and refusals go to {files.Files(project).log}")
    if next_step := programs.BY_NAME[program].next_step:
        say(next_step)
    return Exit.COMPLETED
