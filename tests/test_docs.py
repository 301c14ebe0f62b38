"""Check that the docs' links resolve, that the reference is current, and that the tutorial's commands run."""

import json
import re
import runpy
import shlex
from pathlib import Path

import pytest
from support import invoke_cli

import hopscope

PROJECT = Path(__file__).parents[1]
PAGES = [*sorted(PROJECT.glob("*.md")), *sorted(PROJECT.glob("docs/**/*.md"))]
CODE_BLOCK = re.compile(r"(?ms)^```(\w*)(?: file=(\S+))?\n(.*?)^```$")


def read_prose(page):
    return CODE_BLOCK.sub("", page.read_text(encoding="utf-8"))


def list_anchors(page):
    headings = re.findall(r"(?m)^#+ (.+)", read_prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def is_valid_link(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in list_anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(PROJECT)))
def test_relative_links_resolve(page):
    links = re.findall(r"\]\((?!https?:)([^)]+)\)", read_prose(page))
    assert [link for link in links if not is_valid_link(page, link)] == []


def test_generated_pages_are_current():
    generator = runpy.run_path(str(PROJECT / "scripts/generate_reference.py"))
    for name, expected_text in generator["render_pages"]().items():
        assert (PROJECT / "docs/reference" / name).read_text(encoding="utf-8") == expected_text, "run `make docs`"


def test_python_reference_has_every_public_name():
    text = read_prose(PROJECT / "docs/reference/python.md")
    assert [name for name in hopscope.__all__ if not re.search(rf"`{name}\b", text)] == []


def run_command(line):
    executable, *arguments = shlex.split(line)
    if executable == "python":
        runpy.run_path(*arguments)
        return
    assert executable == "hopscope"
    result = invoke_cli(*arguments)
    assert result.exit_code == 0, f"{line}\n{result.output}"


@pytest.mark.slow
def test_tutorial_runs(tmp_path, monkeypatch):
    """Write each code block that names a file, and run each line of the shell blocks, in order."""
    monkeypatch.chdir(tmp_path)
    for language, file_name, code in CODE_BLOCK.findall((PROJECT / "docs/tutorial.md").read_text(encoding="utf-8")):
        if file_name:
            Path(file_name).write_text(code, encoding="utf-8")
        elif language == "sh":
            for line in code.splitlines():
                run_command(line)
    assert "What drink is in the cup?" in Path("diagnosis.html").read_text(encoding="utf-8")
    assert Path("exported/template.json").is_file()
    assert json.loads(Path("runs/ci/suite.json").read_text())["passed"]
