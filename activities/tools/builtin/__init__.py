"""The tools that an agent can take by name."""

from typing import Any

from headway._setup.tool import Tool
from headway.activities.tools.builtin.ask_user import ask_user
from headway.activities.tools.builtin.files import edit_file, list_files, read_file, search_files, write_file
from headway.activities.tools.builtin.shell import shell
from headway.activities.tools.builtin.sleep import sleep

BUILTIN: dict[str, Tool[..., Any]] = {
    "read_file": read_file,
    "list_files": list_files,
    "search_files": search_files,
    "write_file": write_file,
    "edit_file": edit_file,
    "shell": shell,
    "ask_user": ask_user,
    "sleep": sleep,
}
