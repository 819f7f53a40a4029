"""A lead agent that has one sub-agent find a bug and another fix it, in a scratch folder."""

import asyncio
import tempfile
from pathlib import Path
from typing import Any

from any_model import any_model

import headway


async def main(models: list[str], config: dict[str, Any], workspace: Path) -> None:
    (workspace / "totals.py").write_text("def total(a, b):\n    return a - b\n")
    # Neither names a model or a workspace, so they inherit the lead's.
    finder = headway.Agent(
        name="finder",
        description="Finds where a bug is. It changes nothing.",
        instructions="Find the bug, and say which file and line it is in.",
        tools=["search_files", "read_file"],
    )
    fixer = headway.Agent(
        name="fixer",
        description="Makes one small change to a file.",
        instructions="Make the change that you are asked for.",
        tools=["read_file", "edit_file"],
    )
    lead = headway.Agent(
        name="lead",
        instructions="Have the finder locate the bug, and then the fixer fix it.",
        models=models,
        subagents=[finder, fixer],
        workspace=workspace,
        limits={"max_steps": 200},  # For all three together. Real coding work often takes over the default, 50.
    )
    async with headway.connect(agents=[lead], config=config) as client:
        result = await client.run(lead, "total(2, 2) gives 0. Fix it.")
    print(result.status, result.stop or result.output)
    print(f"The lead took {result.usage.steps} steps, and its sub-agents {result.subagent_usage.steps}.")
    print((workspace / "totals.py").read_text())


if __name__ == "__main__":
    with any_model() as found, tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(*found, Path(folder)))
