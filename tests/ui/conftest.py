"""Fixtures of the pages: a browser, and small runs to report on."""

import shutil

import pytest
from playwright.sync_api import sync_playwright
from report_sources import MARKUP_QUESTION, evaluate_constant
from support import build_gqa_record, write_json

ONE_HOP_PROGRAM = ("select: saucer (1)", "relate: _,on,s (2)", "query: name")


@pytest.fixture(scope="module")
def browser():
    executable = shutil.which("chromium")
    if executable is None:
        pytest.skip("chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def open_page(browser):
    """Open a URL in a 360-pixel viewport. A script error or a Content Security Policy violation fails the test."""
    context = browser.new_context(viewport={"width": 360, "height": 700})
    errors = []

    def record_policy_violation(message):
        if "Content Security" in message.text:
            errors.append(message.text)

    def open_url(url):
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", record_policy_violation)
        page.goto(url)
        return page

    yield open_url
    context.close()
    assert errors == []


@pytest.fixture(scope="session")
def question_file(tmp_path_factory):
    records = {
        "1": build_gqa_record("What animal is this?", "cat"),
        "2": build_gqa_record("What is on the saucer?", "cup", "coffee", ONE_HOP_PROGRAM),
        "3": build_gqa_record(MARKUP_QUESTION, "=1+1", "woman"),
    }
    return write_json(tmp_path_factory.mktemp("report") / "questions.json", records)


@pytest.fixture(scope="session")
def formula_run(question_file, photos):
    """A run whose name needs escaping in Markdown, and whose answers need escaping in a spreadsheet."""
    run_directory = question_file.with_name("a|b")
    evaluate_constant(question_file, "=1+1", run_directory, images=photos)
    return run_directory


@pytest.fixture(scope="session")
def run_pair(tmp_path_factory):
    """Two runs on 60 questions. The second fixes 33 and breaks 3."""
    directory = tmp_path_factory.mktemp("pair")
    answers = ["b"] * 33 + ["a"] * 3 + ["c"] * 24
    rows = [
        {"question": f"Q{index}?", "answer": answer, "topic": "xy"[index % 2], "hops": 1 + index // 30}
        for index, answer in enumerate(answers)
    ]
    data_file = write_json(directory / "questions.json", rows)
    for name in "ab":
        evaluate_constant(data_file, name, directory / name)
    return directory / "a", directory / "b"
