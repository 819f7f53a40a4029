"""What is shipped: the wheel, the git URL and the Compose file."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.conftest import missing
from tests.rig import ROOT


def output(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_installs_outside_the_checkout_and_runs(scripted, laptop, tmp_path, source):
    uv = os.environ.get("UV") or shutil.which("uv") or missing("uv")
    requirement = f"headway @ git+{ROOT.as_uri()}"
    if source == "wheel":
        output(uv, "build", "--quiet", "--out-dir", tmp_path / "dist", ROOT)
        (requirement,) = (tmp_path / "dist").glob("*.whl")
        modules = {str(path.relative_to(ROOT)) for path in (ROOT / "headway").rglob("*.py")}
        for folder in ("activities", "policies", "workers", "workflows"):
            modules |= {f"headway/{path.relative_to(ROOT)}" for path in (ROOT / folder).rglob("*.py")}
        modules |= {str(path.relative_to(ROOT)) for path in (ROOT / "headway/serve/static").iterdir()}
        packed = zipfile.ZipFile(requirement).namelist()
        assert {name for name in packed if name.endswith(".py") or "/static/" in name} == modules
    output(uv, "venv", "--quiet", "--python", sys.executable, tmp_path / "venv")
    output(uv, "pip", "install", "--quiet", "--python", tmp_path / "venv", "-c", ROOT / "constraints.txt", requirement)
    laptop.configure(scripted("Installed."))
    assert output(tmp_path / "venv/bin/headway", "run", "Hi", cwd=tmp_path) == "Installed.\n"
    without_the_extra = subprocess.run([tmp_path / "venv/bin/headway", "serve"], capture_output=True, text=True)
    assert without_the_extra.returncode == 2 and "pip install '.[serve]'" in without_the_extra.stderr


def test_the_compose_file_is_valid_pinned_and_on_loopback():
    compose = shutil.which("docker-compose") or missing("docker-compose")
    services = json.loads(output(compose, "--file", ROOT / "docker-compose.yml", "config", "--format", "json"))[
        "services"
    ]
    assert all(re.search(r":\d+\.\d+", service["image"]) for service in services.values() if "build" not in service)
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", ())} == {"127.0.0.1"}
    assert not {"ports", "container_name"} & set(services["worker"])
    mounted = [
        volume["source"] for s in services.values() for volume in s.get("volumes", ()) if volume["type"] == "bind"
    ]
    assert all(map(os.path.exists, mounted))
