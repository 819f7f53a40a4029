"""An agent that takes its tools from an MCP server: mcp-server-git, on a scratch repository."""

import asyncio
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from any_model import any_model

import headway


async def main(models: list[str], config: dict[str, Any], repository: Path) -> None:
    subprocess.run(["git", "init", "-q", str(repository)], check=True)
    (repository / "notes.txt").write_text("Not yet committed.\n")
    git = {
        "command": [sys.executable, "-m", "mcp_server_git", "--repository", str(repository)],
        "tools": {"git_status": {"effect": "read"}, "git_commit": {"approval": "always"}},
    }
    agent = headway.Agent(name="git", models=models, tools=["mcp:git"])
    async with headway.connect(agents=[agent], config={**config, "mcp": {"git": git}}) as client:
        result = await client.run(agent, f"Which files are untracked in {repository}")
    print(result.status, result.stop or result.output)


if __name__ == "__main__":
    with any_model() as found, tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(*found, Path(folder).resolve()))
