"""The manual's examples run, and its links lead somewhere."""

import importlib
import os
import re
import subprocess
import sys
import tomllib

import pytest
import typer

import headway
from headway._cli.commands import app
from headway._setup import project
from headway._setup.environment import Environment
from headway.policies.turn import transitions
from headway.testing import call
from tests.rig import ROOT

MANUAL = sorted((ROOT / "docs").rglob("*.md"))
EXAMPLES = sorted((ROOT / "examples").glob("*/README.md"))
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *MANUAL, *EXAMPLES]
# tests/other_agents runs the Python of the first two pages, and test_guides.py that of the rest.
RUN_ELSEWHERE = ["other-agents", "migrating", "nextjs", "production", "sandbox", "webhooks-and-schedules"]


def blocks(language, but=()):
    found = (
        (page, re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S))
        for page in PAGES
        if page.stem not in but
    )
    return [pytest.param(text, id=f"{page.stem}-{n}") for page, texts in found for n, text in enumerate(texts)]


@pytest.mark.parametrize("text", blocks("toml"))
def test_each_configuration_loads(text):
    assert project.load(tomllib.loads(text)).agents


@pytest.mark.slow
@pytest.mark.parametrize("text", blocks("python", but=RUN_ELSEWHERE))
def test_each_python_example_runs(text, scripted, laptop):
    a = scripted(lambda r: call("refund", order="A-19") if "refund" in r.tools and not r.results else "It is done.")
    laptop.write(
        "headway.toml", "".join(f'[providers.{name}]\nbase_url = "{a.url}"\n' for name in ("openai", "anthropic"))
    )
    laptop.write("test_example.py", text)
    runner = ["-m", "pytest", "-o", "asyncio_mode=auto"] if "def test_" in text else []
    command, keys = [sys.executable, *runner, "test_example.py"], {"OPENAI_API_KEY": "none"}
    done = subprocess.run(command, env={**os.environ, **keys}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "asyncio.run" not in text or ("COMPLETED" in done.stdout and "It is done." in done.stdout)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_each_link_leads_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    listed = {index.parent / path for path in re.findall(r"\]\(([^)#]+)", index.read_text())}
    assert set(MANUAL) - listed == {index}


def test_the_docs_name_every_stop_code_command_and_variable():
    docs = "".join(path.read_text() for path in MANUAL)
    wanted = [f"`{name}" for name in typer.main.get_command(app).commands]
    wanted += [f"HEADWAY_{name.upper()}" for name in Environment.model_fields]
    assert not [name for name in wanted if name not in docs]
    assert set(re.findall(r"^\| `(\w+)`", (ROOT / "docs/runbook.md").read_text(), re.M)) >= set(headway.StopCode)


def test_the_diagram_shows_exactly_the_legal_moves():
    drawn = re.findall(r"^    ([A-Z_]+) --> ([A-Z_]+): (.*)", (ROOT / "docs/architecture.md").read_text(), re.M)
    assert {(before, after): why for before, after, why in drawn} == transitions.MOVES
    with pytest.raises(transitions.IllegalMove):
        transitions.check(headway.Status.COMPLETED, headway.Status.RUNNING)


def test_the_docs_name_only_current_models(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    current = {model for models in importlib.import_module("any_model").HOSTED.values() for model in models}
    text = "".join(page.read_text() for page in [*PAGES, ROOT / "deploy/project/headway.toml"])
    assert set() < set(re.findall(r"\b(?:openai/gpt|anthropic/claude|gemini/gemini)[\w.-]*\w", text)) <= current
