"""The workbench's state and jobs, through its HTTP API."""

import json
import re
import shlex
import shutil
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
from servers import FakeServer, build_response, list_server_overrides
from support import invoke_cli, wait_until, write_json, write_jsonl
from workbench_client import (
    HOLDOUT_QUESTION_COUNT,
    TUNING_QUESTION_COUNT,
    ScriptedWorkbench,
    WorkbenchFixture,
)

import hopscope

RELEASE_0_4_0 = Path(__file__).parent / "release_0_4_0"
USER_MODULE = """
import dspy

class TextOnly(dspy.Module):
    def __init__(self):
        super().__init__()
        self.predict = dspy.Predict("question -> answer")

    def forward(self, image, question):
        return self.predict(question=question)

class TwoSteps(dspy.Module):
    def __init__(self):
        super().__init__()
        self.describe = dspy.Predict("image: dspy.Image -> description")
        self.conclude = dspy.Predict("description, question -> answer")

    def forward(self, image, question):
        return self.conclude(description=self.describe(image=image).description, question=question)

def score_half_if_wrong(gold, prediction, trace=None):
    return 1.0 if prediction.answer == gold.answer else 0.5
"""


@pytest.fixture
def workbench(monkeypatch, photos, tmp_path):
    return ScriptedWorkbench(monkeypatch, photos, tmp_path)


@pytest.fixture
def user_module(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "custom.py").write_text(USER_MODULE)


def list_changed_labels(state, baseline, trial):
    return [entry["label"] for entry in state["changes"][baseline][trial]["diff"]]


def check_trial(client, trial="trial-1", against="trial-1"):
    return client.send("api/holdout", {"trial": trial, "against": against})


@pytest.mark.slow
def test_user_module_and_metric_are_optimized_and_reproduced(workbench, user_module, tmp_path):
    rows = [{"question": f"Is {n} small?", "answer": "maybe"} for n in range(12)]
    data_file = write_jsonl(tmp_path / "custom.jsonl", rows)
    with workbench.open(data_file, program="custom.py:TextOnly", metric="custom.py:score_half_if_wrong") as client:
        client.run_trial()
        state = client.run_trial(path="api/optimize", minutes=0.2)
        command = client.send("api/save", {"trial": "trial-1", "name": "tuned"}).json()["command"]
    assert state["optimization"]["verdict"] == "unchanged"
    assert [run["accuracy"] for run in state["runs"]] == [50]
    assert json.loads(invoke_cli(*shlex.split(command)[1:], "--json").stdout)["accuracy"] == 50


@pytest.mark.slow
def test_ktprompt_is_scored_on_gold_paths(workbench, tmp_path):
    workbench.engine.reply = lambda text: f"The man is {re.findall(r'holding a [a-z]+', text)[-1]}."
    workbench.engine.parameters = 1  # so that the guides apply
    rows = [
        {"question": f"Is the man holding a {name}?", "answer": "yes", "path": [["man", "holding", name]]}
        for name in ("kite", "cup", "bat", "phone")
    ]
    data_file = write_json(tmp_path / "questions.json", rows)
    with workbench.open(data_file, metric="path") as client:
        (run,) = client.run_trial()["runs"]
        check_trial(client)
        holdout_result = client.wait_for_job()["holdout"]["result"]
        command = client.send("api/save", {"trial": "trial-1", "name": "paths"}).json()["command"]
    assert run["accuracy"] == 100
    assert holdout_result["run"]["accuracy"] == 100
    assert invoke_cli(*shlex.split(command)[1:]).exit_code == 0


@pytest.mark.slow
def test_trial_selected_by_result_has_no_verdict_and_is_not_the_baseline(workbench):
    with workbench.open() as client:
        for program, by_result in ((None, True), (None, False), (client.get_program(instructions="Agree."), True)):
            state = client.run_trial(program, by_result=by_result)
    change = state["changes"]["trial-2"]["trial-3"]
    assert change["fixed"] == TUNING_QUESTION_COUNT
    assert change["verdict"] is None
    assert change["comparisonCount"] == 1
    assert {group["verdict"] for group in change["groups"]["odd"].values()} == {None}
    assert "chosen by their results" in change["biasWarning"]
    assert state["runs"][0]["name"] == "trial-2"


@pytest.mark.slow
def test_diff_shows_the_back_end_and_a_cleared_instruction(workbench):
    other_config = hopscope.load_config(None, ["vlm.backend=openai", "vlm.url=http://127.0.0.1", "vlm.model=other"])
    with workbench.open(configs={"default": workbench.config, "other": other_config}) as client:
        client.run_trial()
        client.run_trial(backend="other")
        state = client.run_trial(client.get_program(instructions=""))
        client.send("api/restore", {"trial": "trial-3"})
        assert client.get_program()["predictors"][0]["instructions"] == ""
    assert list_changed_labels(state, "trial-1", "trial-2") == ["vlm.model"]
    assert "Given the fields" not in json.dumps(state["changes"])


@pytest.mark.slow
def test_trial_keeps_its_own_back_end_after_a_restart_with_another(workbench):
    with workbench.open() as client:
        client.run_trial()
    with workbench.open(configs={"default": hopscope.load_config(None, ["vlm.backend=litellm"])}) as client:
        assert "ran on another back end" in check_trial(client).json()["error"]
        command = client.send("api/save", {"trial": "trial-1", "name": "first"}).json()["command"]
    assert "--set vlm.backend=openai --set vlm.url=http://127.0.0.1" in command


@pytest.mark.slow
def test_check_is_refused_if_the_url_serves_another_model(photos, tmp_path):
    with FakeServer() as server:
        config = hopscope.load_config(None, list_server_overrides(server))
        with WorkbenchFixture(config, photos, tmp_path).open() as client:
            client.run_trial()
            server.model = "replacement"
            check_trial(client)
            state = client.wait_for_job("failed")
    assert "model has changed since trial-1" in state["job"]["error"]
    assert state["holdout"]["evaluationCount"] == 0


@pytest.mark.slow
def test_each_starting_program_has_its_own_draft(workbench, user_module):
    with workbench.open(program="custom.py:TextOnly") as client:
        client.run_trial()
        draft = {"revision": 0, "label": None, "program": client.get_program(instructions="Edited.")}
        client.send("api/draft", draft)
    with workbench.open(program="apcot") as client:
        assert [predictor["name"] for predictor in client.get_program()["predictors"]] == [
            "guess",
            "reason",
            "conclude",
        ]
        assert "start the workbench with that --program" in check_trial(client).json()["error"]
    with workbench.open(program="custom.py:TextOnly") as client:
        assert client.get_program()["predictors"][0]["instructions"] == "Edited."


def test_draft_from_an_outdated_revision_is_not_stored(workbench):
    with workbench.open() as client:
        for instructions in ("First.", "Second."):
            draft = {"revision": 0, "label": None, "program": client.get_program(instructions=instructions)}
            response = client.send("api/draft", draft)
        assert response.json() == {"isStored": False}
        assert client.get_program()["predictors"][0]["instructions"] == "First."


def test_demo_of_a_later_predictor_has_its_intermediate_inputs(workbench, user_module):
    workbench.engine.reply = lambda text: "no" if "Is it" in text else "A small animal."
    with workbench.open(program="custom.py:TwoSteps") as client:
        question = client.get_initial_state()["questions"][0]
        body = {"program": client.get_program(), "backend": "default", "id": question["id"], "predictor": "conclude"}
        result = client.send("api/demos", body).json()
    assert result["demo"] == {"description": "A small animal.", "question": question["question"], "answer": "yes"}
    assert result["generatedFields"] == ["description"]


@pytest.mark.slow
def test_retriever_is_added_and_switched(workbench, color_encoder):
    with workbench.open() as client:
        client.run_trial(client.get_program(retriever={"kind": "image", "count": 2}))
        client.send("api/restore", {"trial": "trial-1"})
        assert client.get_program()["predictors"][0]["retriever"] == {"kind": "image", "count": 2}
        client.run_trial(client.get_program(retriever={"kind": "text", "count": 1}))
    pool = hopscope.load_program(workbench.directory / "trials/trial-2/program.json").predict.nearest
    assert (pool.kind, pool.count, len(pool.demos)) == ("text", 1, TUNING_QUESTION_COUNT)
    assert len(workbench.engine.requests[0].images) == 3


@pytest.mark.slow
def test_trial_stopped_in_a_hung_probe_is_marked_and_resumes_after_a_restart(photos, tmp_path):
    has_request = threading.Event()
    may_respond = threading.Event()

    def hang(*_):
        has_request.set()
        may_respond.wait(timeout=60)
        return build_response("late")

    with FakeServer() as server:
        workbench = WorkbenchFixture(hopscope.load_config(None, list_server_overrides(server)), photos, tmp_path)
        with workbench.open() as client:
            client.run_trial()
            server.handle_body = hang
            client.start_trial(client.get_program(instructions="Agree."))
            wait_until(has_request.is_set)
            assert "stop it first" in client.start_trial().json()["error"]
            client.send("api/stop", {})
            state = client.send("api/state").json()
        del server.handle_body
        may_respond.set()
        assert state["job"]["status"] == "stopped"
        assert state["runs"][1]["unfinished"] == TUNING_QUESTION_COUNT
        assert state["changes"]["trial-1"]["trial-2"] == {"error": "trial-2 has no results yet."}
        with workbench.open() as client:
            client.send("api/resume", {"trial": "trial-2"})
            assert [run["n"] for run in client.wait_for_job()["runs"]] == [TUNING_QUESTION_COUNT] * 2


@pytest.mark.slow
def test_failed_holdout_questions_are_left_out_and_can_be_retried(workbench):
    with workbench.open() as client:
        client.run_trial(client.get_program(instructions="Agree."))
        workbench.engine.reply = lambda text: {} if " 0?" in text else "yes"  # the scripted engine raises for {}
        check_trial(client)
        result = client.wait_for_job()["holdout"]["result"]
        assert (result["failedCount"], result["run"]["accuracy"]) == (1, 100)
        workbench.engine.reply = lambda _: "yes"
        check_trial(client)
        holdout = client.wait_for_job()["holdout"]
    assert holdout["result"]["run"]["n"] == HOLDOUT_QUESTION_COUNT
    assert holdout["evaluationCount"] == 1


def test_requests_need_token_and_same_origin(workbench):
    with workbench.open() as client:
        responses = [
            client.send("", token="guess"),
            client.send("api/state", token=""),
            client.send("api/state", headers={"Host": "rebound.example"}),
            client.send("api/stop", {}, headers={"Origin": "http://other.example"}),
        ]
        assert [response.status_code for response in responses] == [403] * 4
        assert client.send("api/stop", {}, headers={"Origin": client.base_url.rstrip("/")}).status_code == 200


def test_page_cannot_reference_files_or_holdout_questions(workbench, photos, tmp_path):
    with workbench.open() as client:
        program = client.get_program()
        questions = client.get_initial_state()["questions"]
        holdout_id = min({str(number) for number in range(1, 19)} - {question["id"] for question in questions})
        assert client.send(f"images/{questions[0]['imageIds'][0]}").headers["content-type"] == "image/jpeg"
        responses = [
            client.send("images/questions.jsonl"),
            client.start_trial(ids=[holdout_id]),
            client.start_trial(path="api/demos", id=holdout_id, predictor="predict"),
            client.start_trial(backend="unknown"),
            client.send("api/restore", {"trial": "../workbench"}),
            client.start_trial(program | {"trial": str(tmp_path)}),
            client.send("api/save", {"trial": "trial-1", "name": "../x"}),
        ]
        path = str(photos / "cat.jpg")
        for fields in ({"image": path}, {"image": {"path": path}}, {"question": {"$image": path}}):
            program["predictors"][0]["demos"] = [{"question": "Which?", "answer": "this"} | fields]
            responses.append(client.start_trial(program))
        assert [response.status_code for response in responses] == [400] * 10
        assert client.send("api/state").json()["runs"] == []


def test_directory_is_refused_for_other_data(workbench, tmp_path):
    with workbench.open():
        pass
    other_file = write_json(tmp_path / "other.json", [{"question": "Why?", "answer": "so"}])
    with pytest.raises(hopscope.InputError, match="holds trials on other data"), workbench.open(other_file):
        pass


def test_directory_of_release_0_4_0_opens_whole(workbench):
    shutil.copytree(RELEASE_0_4_0 / "workbench", workbench.directory)
    with workbench.open(RELEASE_0_4_0 / "questions.jsonl") as client:
        state = client.send("api/state").json()
        assert client.get_program()["predictors"][0]["instructions"] == "Agree."
        assert check_trial(client, "trial-2").status_code == 200
        client.wait_for_job()
    assert {run["name"]: run["accuracy"] for run in state["runs"]} == {"trial-1": 0, "trial-2": 100}
    assert state["holdout"]["result"]["change"]["fixed"] == 1


def test_command_prints_its_url_and_keeps_the_demo_questions_of_an_earlier_release(workbench, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr("hopscope.cli.tuning_commands.time", SimpleNamespace(sleep=interrupt))
    workbench.directory.mkdir()
    old_questions = [{"image": "chelsea.png", "question": "What animal is this?", "answer": "cat"}]
    question_file = write_json(workbench.directory / "demo-questions.json", old_questions)
    overrides = ["--set", "vlm.backend=openai", "--set", "vlm.url=http://127.0.0.1"]
    result = invoke_cli("workbench", "--out", workbench.directory, *overrides)
    assert result.stdout.startswith("http://127.0.0.1:")
    assert json.loads(question_file.read_text()) == old_questions


@pytest.mark.slow
def test_trial_is_not_saved_after_its_code_has_changed(workbench, user_module, tmp_path):
    with workbench.open(program="custom.py:TextOnly") as client:
        client.run_trial()
    (tmp_path / "edited.py").write_text(USER_MODULE.replace("predict(question=question)", "predict(question='Why?')"))
    with workbench.open(program="edited.py:TextOnly") as client:
        response = client.send("api/save", {"trial": "trial-1", "name": "first"})
    assert "code has changed since trial-1" in response.json()["error"]
