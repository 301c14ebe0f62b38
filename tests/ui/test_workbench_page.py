"""The workbench's page, in a browser."""

import shlex
import shutil
import threading

import pytest
from playwright.sync_api import expect
from servers import FakeServer, build_response, format_sent_turns, get_question, list_server_overrides
from support import wait_until
from workbench_client import TUNING_QUESTION_COUNT, ScriptedWorkbench, WorkbenchFixture

import hopscope

pytestmark = pytest.mark.slow
STANDARD_INSTRUCTION = "Answer the question using a single word or phrase."
expect.set_options(timeout=20_000)


@pytest.fixture
def workbench(monkeypatch, photos, tmp_path):
    return ScriptedWorkbench(monkeypatch, photos, tmp_path)


@pytest.fixture
def server():
    with FakeServer() as fake_server:
        yield fake_server


def get_button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def wait_for_headline(page, text):
    expect(page.locator(".headline h2")).to_contain_text(text)
    expect(page.locator("#job")).to_be_hidden()


def test_edit_run_compare_check_and_save(workbench, open_page, tmp_path):
    with workbench.open() as client:
        page = open_page(client.url)
        get_button(page, "Run").dblclick()
        wait_for_headline(page, "trial-1 scores 0.0")
        expect(page.locator(".headline h2")).to_be_in_viewport()
        expect(get_button(page, "Run")).to_be_focused()
        get_button(page, "Add as example").first.click()
        expect(page.locator(".example")).to_be_in_viewport()
        get_button(page, "Add an example").click()
        page.locator(".example").last.get_by_label("question").fill("Typed?")
        page.locator(".example").last.get_by_label("answer").fill("surely")
        get_button(page, "Move up").last.click()
        expect(get_button(page, "Move up").first).to_be_focused()
        page.get_by_label("Instruction").fill(f"{STANDARD_INSTRUCTION} Agree.")
        page.get_by_label("Instruction").press("Control+Enter")
        expect(get_button(page, "12 fixed")).to_be_visible()
        expect(page.locator(".headline ins").first).to_have_text("Agree.")
        expect(page.locator("#draft-status")).to_have_text("same as trial-2")
        assert page.evaluate("() => document.documentElement.scrollWidth") <= 360
        get_button(page, "Check trial-2").click()
        expect(page.locator("#holdout")).to_contain_text("0.0 → 100.0 on 6 shared questions")
        for _ in range(2):
            page.keyboard.press("Escape")
            page.locator("#save-trial-2").click()
            get_button(page, "Save as").click()
            expect(page.locator("#command, dialog [role=alert]")).to_be_visible()
        expect(page.locator("dialog")).to_contain_text("already exists")
        page.get_by_label("Name").fill("best")
        page.keyboard.press("Enter")
        arguments = shlex.split(page.locator("#command").inner_text())
    assert arguments[:3] == ["hopscope", "eval", str(workbench.data_file)]
    program = hopscope.load_program(arguments[arguments.index("--program") + 1])
    assert [demo.answer for demo in program.predict.demos] == ["surely", "yes"]
    trial_directories = sorted((workbench.directory / "trials").iterdir())
    assert hopscope.compare(*trial_directories)["comparisons"][0]["fixed"] == TUNING_QUESTION_COUNT


def test_draft_lives_in_the_directory_and_tabs_share_it(workbench, open_page):
    with workbench.open() as client:
        first_page = open_page(client.url)
        second_page = open_page(client.url)
        get_button(first_page, "Run").click()
        wait_for_headline(second_page, "trial-1 scores")
        first_page.get_by_label("Instruction").clear()
        first_page.get_by_label("Instruction").press_sequentially("Never run.")
        expect(second_page.get_by_label("Instruction")).to_have_value("Never run.")
        # A copy of the directory is what a killed server leaves.
        directory_copy = shutil.copytree(workbench.directory, workbench.directory.with_name("copy"))
        second_page.close()
    expect(first_page.get_by_role("alert").filter(has_text="not responding")).to_be_visible()
    with workbench.open(out=directory_copy) as client:
        first_page.goto(client.url)
        expect(first_page.get_by_label("Instruction")).to_have_value("Never run.")
    shutil.rmtree(workbench.directory)
    with workbench.open() as client:
        first_page.goto(f"{client.url}#run=trial-1")
        expect(first_page.get_by_label("Instruction")).to_have_value(STANDARD_INSTRUCTION)
        expect(first_page.locator(".introduction")).to_be_visible()


def test_prompts_are_those_in_the_server_log(server, open_page, photos, tmp_path):
    server.supported_fields = {"response_format"}
    server.answer = lambda _: build_response('{"answer": "yes"}')
    config = hopscope.load_config(None, list_server_overrides(server, "vlm.backend=openai"))
    with WorkbenchFixture(config, photos, tmp_path).open() as client:
        page = open_page(client.url)
        get_button(page, "Prompt").first.click()
        expect(page.locator("#asked-answer")).to_have_text("yes")
        ((_, sent_text),) = format_sent_turns(*server.requests)
        assert "Reply in JSON" in sent_text
        expect(page.locator("dialog")).to_contain_text(sent_text)
        expect(page.locator("dialog")).to_contain_text('{"answer": "yes"}')


def test_trial_stops_while_the_server_hangs_and_resumes(server, open_page, photos, tmp_path):
    may_respond = threading.Event()

    def answer_or_hang(body):
        if " 5?" in get_question(body):
            may_respond.wait(timeout=60)
        return build_response("yes")

    server.answer = answer_or_hang
    config = hopscope.load_config(None, list_server_overrides(server))
    with WorkbenchFixture(config, photos, tmp_path).open() as client:
        page = open_page(client.url)
        get_button(page, "Run").click()
        expect(page.locator("#job")).to_contain_text("10 of 12 questions")
        get_button(page, "Stop").click()
        expect(page.locator("#job")).to_contain_text("stopped")
        expect(get_button(page, "Run")).to_be_focused()
        expect(page.locator(".runs")).to_contain_text("2 still to run")
        may_respond.set()
        get_button(page, "Resume").click()
        wait_for_headline(page, "trial-1 scores 100.0")
        expect(page.locator(".runs")).to_contain_text("n=12")
    repeated_requests = [body for body in server.requests if server.requests.count(body) > 1]
    assert all(" 5?" in get_question(body) for body in repeated_requests)


def test_optimizer_shows_its_stage_and_conclusion_and_a_diagnosis_its_causes(workbench, open_page, color_encoder):
    may_continue = threading.Event()

    def answer_yes_to_another_instruction(text):
        if len(workbench.engine.requests) > 2 * TUNING_QUESTION_COUNT:
            may_continue.wait(timeout=60)
        return "no" if STANDARD_INSTRUCTION in text else "yes"

    with workbench.open() as client:
        client.run_trial()
        page = open_page(client.url)
        get_button(page, "Diagnose").click()
        expect(get_button(page, "perception")).to_be_in_viewport()
        workbench.engine.requests.clear()
        workbench.engine.reply = answer_yes_to_another_instruction
        get_button(page, "Optimize").click()
        expect(page.locator("#job [aria-current]")).to_be_in_viewport()
        expect(page.locator("#job")).to_contain_text("Best so far")
        may_continue.set()
        wait_until(lambda: client.send("api/state").json()["optimization"])
        conclusion = client.wait_for_job()["optimization"]["conclusion"]
        expect(page.locator("#optimization")).to_contain_text(conclusion)
        expect(page.locator("#draft-status")).to_have_text("same as trial-2")


def test_demo_and_uploaded_photograph_on_a_real_model(small_config, open_page, photos, tmp_path):
    with hopscope.open_workbench(out=tmp_path / "workbench", configs={"default": small_config}) as url:
        page = open_page(url)
        get_button(page, "Run this").first.click()
        expect(page.locator(".headline h2")).to_contain_text("trial-1 scores", timeout=120_000)
        page.get_by_label("Photograph", exact=True).set_input_files(photos / "cat.jpg")
        expect(page.locator("form img")).to_be_visible()
        page.get_by_label("Your question").fill("What animal is this?")
        page.keyboard.press("Control+Enter")
        expect(page.locator("#asked-answer")).to_contain_text("Cat", ignore_case=True, timeout=60_000)
        expect(page.locator(".runs tbody tr")).to_have_count(1)
