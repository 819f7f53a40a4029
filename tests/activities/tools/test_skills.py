"""Skills are read as people save them, and the model reads nothing outside them."""

import os

import pytest

import headway
from headway._setup import skills
from headway.testing import call, calls
from tests.activities.tools.test_tools import results_of
from tests.rig import agent

CLEAN = """---
name: disk-full
description: Frees space when a disk is full.
---

# Steps

---
Rotate the logs — first.
"""
PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)


def save(folder, data=CLEAN, name="SKILL.md"):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return folder


@pytest.mark.slow
async def test_skills_are_listed_in_the_instructions_and_read_when_asked(scripted, connect, tmp_path):
    skill = save(tmp_path / "runbooks" / "storage" / "disk-full", CLEAN.replace("\n", "\r\n").encode("utf-16"))
    save(skill / "references", "Logs are in /var/log.", "logs.md")
    save(skill, PNG, "chart.png")
    save(tmp_path / "single", "---\ndescription: Has no name.\n---\nBody")
    save(tmp_path / "runbooks", "Not a skill.", "README.md")
    paths = ["references/logs.md", "references\\logs.md", "references", "chart.png", "missing.md"]
    reads = [call("read_skill", name="disk-full", path=path) for path in paths]
    a = scripted(calls(call("read_skill", name="disk-full"), *reads, call("read_skill", name="disk_full")), "Done.")
    async with connect(agent(skills=["runbooks", tmp_path / "single"]), a=a) as client:
        assert (await client.run("default", "Go")).output == "Done."
    instructions = a.requests[0].messages[0]["content"]
    assert "- disk-full: Frees space when a disk is full.\n- single: Has no name." in instructions
    assert "Rotate" not in instructions
    whole, logs, same, listing, _, missing, misspelt = a.requests[1].results
    assert whole == f"{CLEAN}\n[The skill's other files:\nchart.png\nreferences/logs.md]"
    assert logs == same == "Logs are in /var/log." and listing == "references/logs.md"
    assert "data:image/png" in str(a.requests[1].messages)
    assert "references/logs.md" in missing and "did you mean 'disk-full'" in misspelt


async def test_nothing_outside_a_skill_can_be_read(scripted, connect, tmp_path):
    skill = save(tmp_path / "runbooks" / "disk-full")
    for folder, name in [(tmp_path, "secret"), (tmp_path / "runbooks" / "disk-full-2", "secret"), (skill, ".env")]:
        save(folder, "hush", name)
    (skill / "link").symlink_to(tmp_path / "secret")
    (skill / "out").symlink_to(tmp_path)
    (skill / "loop").symlink_to(skill / "loop")
    os.mkfifo(skill / "pipe")
    paths = ["../../secret", str(tmp_path / "secret"), "../disk-full-2/secret", "link", "out/secret", "out", ".."]
    paths += ["..\\..\\secret", ".env", "loop", "pipe", "a\0b", "x" * 5000]
    reads = [call("read_skill", name="disk-full", path=path) for path in paths]
    lenient = dict.fromkeys(["stale_calls", "repeated_calls", "failures"], 50)
    step = calls(*reads, call("read_skill", name="..", path="secret"))
    results = await results_of(scripted, connect, [], step, skills=["runbooks"], detector=lenient)
    assert all(result.startswith("Error") and "hush" not in result for result in results)


async def test_changing_a_skill_needs_approval(scripted, connect, tmp_path):
    save(tmp_path / "runbooks" / "disk-full")
    a = scripted(
        call("write_file", path="notes.md", content=""), call("write_file", path="runbooks/new/SKILL.md", content="")
    )
    async with connect(agent("write_file", skills=["runbooks"]), a=a) as client:
        turn = await client.run("default", "Go")
    assert turn.pending[0].arguments["path"].endswith("SKILL.md") and (tmp_path / "notes.md").exists()


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\n\n" + CLEAN.replace("\n", "  \n"),
        CLEAN.replace(": ", ":\t"),
        CLEAN.replace(": ", ":\xa0"),
        CLEAN.replace("Frees space when", ">-\n  Frees space\n  when"),
        CLEAN.replace("Frees space when", "Frees space\n\twhen"),
        CLEAN.replace("Frees", '"Frees').replace("full.", 'full."'),
        CLEAN.replace(
            "name",
            "# A comment\nargument-hint: [disk] [size]\nmetadata:\n  version: 1.0\ntools: Bash(git:*)\nname",
        ),
        CLEAN.partition("\n\n")[0],
    ],
)
@pytest.mark.parametrize("name", ["SKILL.md", "skill.md"])
def test_a_skill_as_people_save_it_reads_like_a_clean_one(tmp_path, saved, name):
    (skill,) = skills.load([save(tmp_path / "x", saved, name)]).values()
    assert (skill.name, skill.description) == ("disk-full", "Frees space when a disk is full.")


@pytest.mark.parametrize(
    "description",
    [
        "Use when: a disk is full",
        "[Beta] Frees space",
        '"Full" disks',
        "`df` says 100%",
        "Post to #alerts",
        "yes",
        "2030",
    ],
)
def test_a_description_that_yaml_would_misread_is_plain_text(tmp_path, description):
    folder = save(tmp_path / "x", f"---\ndescription: {description}\nname: 404\n---\n")
    assert skills.load([folder])["404"].description == description


@pytest.mark.slow
@pytest.mark.parametrize(
    ("saved", "problem"),
    [
        ("", "must begin"),
        ("# Steps", "must begin"),
        ("---\nname: a\ndescription: b\n", "must begin"),
        ("---\n---\n", "needs a description"),
        ("---\nname: a\n---\n", "needs a description"),
        ("---\nname: a\ndescription:\n  - b\n---\n", "needs a description"),
        ("---\nname: ../a\ndescription: b\n---\n", "its name"),
        ("---\nname: [a\ndescription: b\n---\n", "its name"),
        ("---\nname: " + "[" * 5000 + "\n---\n", "its name"),
        (f"---\ndescription: {'b' * 5000}\n---\n", "over 4,096"),
        (CLEAN.encode("cp1252"), "save it as UTF-8"),
        (CLEAN + "x" * (1 << 20), "over the limit"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_a_broken_skill_is_refused_on_loading_by_its_file(tmp_path, saved, problem):
    save(tmp_path / "runbooks" / "good")
    save(tmp_path / "runbooks" / "bad", saved)
    with pytest.raises(headway.InvalidInput, match=rf"runbooks/bad/SKILL\.md: .*{problem}"):
        headway.Plugin([headway.Agent(skills=["runbooks"])])


def test_a_skill_that_is_only_for_people_to_start_is_not_offered(tmp_path):
    save(tmp_path / "a", CLEAN.replace("name: disk-full", "disable-model-invocation: true"))
    save(tmp_path / "b", CLEAN.replace("name: disk-full", "disable-model-invocation: false"))
    assert list(skills.load([tmp_path])) == ["b"]


def test_a_folder_with_no_skill_or_two_of_one_name_is_refused(tmp_path):
    with pytest.raises(headway.InvalidInput, match="runbooks: No such file"):
        skills.load([tmp_path / "runbooks"])
    with pytest.raises(headway.InvalidInput, match=r"no SKILL\.md in"):
        skills.load([tmp_path])
    assert len(skills.load([save(tmp_path / "a"), tmp_path])) == 1
    with pytest.raises(headway.InvalidInput, match="both name their skill disk-full"):
        skills.load([tmp_path / "a", save(tmp_path / "b")])
