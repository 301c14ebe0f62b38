"""Test cost limits, estimates and the cache policy against a server that keeps its own bill."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import dspy
import pytest
from PIL import Image
from servers import FakeServer, build_response, list_server_overrides
from support import SMALL_VLM, invoke_cli, read_jsonl, write_jsonl

import hopscope
from hopscope.errors import ModelError

PRICES = ("vlm.input_price=10", "vlm.output_price=10")
REQUEST_PRICE = 102 * 10 / 1e6
QUESTION_COUNT = 24


class BillingServer(FakeServer):
    """Counts every request, probes included."""

    def __init__(self):
        super().__init__()
        self.billed_bodies = []

    @property
    def bill(self):
        return len(self.billed_bodies) * REQUEST_PRICE

    def handle_body(self, body, authorization):
        self.billed_bodies.append(body)
        return super().handle_body(body, authorization)


@pytest.fixture
def server():
    with BillingServer() as server:
        yield server


def write_questions(directory, count):
    for index in range(count // 2):
        Image.new("RGB", (32, 32), (index, 0, 0)).save(directory / f"{index}.png")
    rows = [{"question": f"What is animal {i}?", "answer": "cat", "image": f"{i // 2}.png"} for i in range(count)]
    write_jsonl(directory / "questions.jsonl", rows)
    return directory / "questions.jsonl"


@pytest.fixture
def questions(tmp_path):
    return write_questions(tmp_path, QUESTION_COUNT)


def build_config(server, *overrides):
    return hopscope.load_config(overrides=list_server_overrides(server, *overrides))


def build_options(server, *overrides):
    return [word for override in list_server_overrides(server, *overrides) for word in ("--set", override)]


def test_the_limit_covers_probes_and_concurrent_requests(server, questions, tmp_path):
    server.answer = lambda body: time.sleep(0.01) or build_response("Cat.")
    result = invoke_cli(
        "eval", questions, "--out", tmp_path / "run", "--dollars", 0.025, *build_options(server, *PRICES)
    )
    assert result.exit_code == 1
    assert "stopped at the cost limit of $0.025" in result.stderr
    assert 0.01 < server.bill <= 0.025
    assert f"cost ${server.bill:.4f}" in result.stderr


def test_a_stopped_run_resumes_and_pays_for_no_call_twice(server, questions, tmp_path):
    arguments = {"out": tmp_path / "run", "program": "cot", "config": build_config(server, *PRICES)}
    with pytest.raises(hopscope.CostLimitError), hopscope.track_cost(0.035):
        hopscope.evaluate(questions, **arguments)
    first_bodies = {json.dumps(body) for body in server.requests}
    server.requests.clear()
    assert hopscope.evaluate(questions, **arguments)["n"] == QUESTION_COUNT
    assert first_bodies
    assert first_bodies.isdisjoint(map(json.dumps, server.requests))


def test_a_server_without_a_price_is_refused_before_any_request(server, questions, tmp_path):
    result = invoke_cli("eval", questions, "--out", tmp_path / "run", "--dollars", 1, *build_options(server))
    assert result.exit_code == 2
    assert "has no known price" in result.stderr
    assert server.billed_bodies == []


def test_one_price_alone_is_not_a_known_price(server, questions, tmp_path):
    config = build_config(server, "vlm.input_price=10")
    with pytest.raises(hopscope.HopscopeError, match="has no known price"), hopscope.track_cost(1):
        hopscope.evaluate(questions, out=tmp_path / "run", config=config)


def test_a_price_of_zero_declares_a_free_server(server, questions, tmp_path):
    with hopscope.track_cost(1e-9) as meter:
        hopscope.evaluate(questions, out=tmp_path / "run", config=build_config(server, "vlm.input_price=0"))
    assert meter.totals.calls == QUESTION_COUNT


def test_a_request_that_times_out_is_charged_its_worst_case(server, questions):
    release = threading.Event()
    server.answer = lambda body: release.wait(5) and build_response("Cat.")
    config = build_config(server, *PRICES, "vlm.timeout=0.5", "vlm.retries=0")
    with hopscope.track_cost(1) as meter, pytest.raises(hopscope.HopscopeError):
        hopscope.ask(questions.with_name("0.png"), "What is it?", config=config)
    release.set()
    assert meter.totals.unconfirmed_dollars > REQUEST_PRICE


def test_the_limit_applies_in_a_thread_without_context(server):
    lm = hopscope.language_model(build_config(server, *PRICES).vlm)
    with hopscope.track_cost(1e-6), ThreadPoolExecutor(1) as pool, pytest.raises(Exception, match="cost limit"):
        pool.submit(lm, "Hello?").result()
    assert server.billed_bodies == []


def test_a_plain_dspy_lm_is_refused_under_a_limit(server):
    lm = dspy.LM("openai/fake", api_base=server.url, api_key="none")
    with hopscope.using(build_config(server)), hopscope.track_cost(1), pytest.raises(ModelError, match="plain dspy"):
        dspy.Predict("question -> answer")(question="Why?", lm=lm)


def test_the_limit_covers_a_judge(server, questions, tmp_path):
    write_jsonl(tmp_path / "answers.jsonl", [row | {"prediction": "dog"} for row in read_jsonl(questions)])
    judge = [f"judge.url={server.url}", "judge.backend=vllm", "judge.model=fake", "judge.input_price=10"]
    config = hopscope.load_config(overrides=[*judge, "judge.output_price=10"])
    with hopscope.track_cost(0.02), pytest.raises(hopscope.CostLimitError):
        hopscope.score(questions, tmp_path / "answers.jsonl", metric="judge", config=config)
    assert 0 < server.bill <= 0.02


@pytest.mark.parametrize(("cache", "expected_accuracy"), [(None, 0), (False, 0), (True, 100)])
def test_a_servers_earlier_responses_are_read_only_on_request(server, questions, tmp_path, cache, expected_accuracy):
    arguments = {"config": build_config(server), "limit": 3}
    with hopscope.track_cost(cache=cache):
        hopscope.evaluate(questions, out=tmp_path / "first", **arguments)
        server.answer = lambda body: build_response("Dog.")
        assert hopscope.evaluate(questions, out=tmp_path / "second", **arguments)["accuracy"] == expected_accuracy


def test_a_deleted_run_directory_does_not_resume(server, questions, tmp_path):
    arguments = {"out": tmp_path / "run", "config": build_config(server, *PRICES)}
    with pytest.raises(hopscope.CostLimitError), hopscope.track_cost(0.025):
        hopscope.evaluate(questions, **arguments)
    (tmp_path / "run").rename(tmp_path / "moved")
    server.answer = lambda body: build_response("Dog.")
    assert hopscope.evaluate(questions, **arguments)["accuracy"] == 0


@pytest.mark.parametrize("program", ["direct", "cot", "apcot"])
def test_a_dry_run_contacts_no_server_and_writes_nothing(server, questions, tmp_path, program):
    options = ["--program", program, "--dry-run", "--json", *build_options(server, *PRICES)]
    result = invoke_cli("eval", questions, "--out", tmp_path / "run", "--fail-under", 50, *options)
    assert result.exit_code == 0, result.stderr
    estimate = json.loads(result.stdout)
    assert estimate["calls"] >= QUESTION_COUNT
    assert estimate["dollars"] == pytest.approx((estimate["input_tokens"] + estimate["output_tokens"]) * 10 / 1e6)
    assert server.billed_bodies == []
    assert not (tmp_path / "run").exists()


def test_a_dry_run_counts_the_calls_of_the_real_run(server, questions, tmp_path):
    arguments = {"out": tmp_path / "run", "program": "cot", "config": build_config(server)}
    estimate = hopscope.estimate_cost(hopscope.evaluate, questions, **arguments)
    with hopscope.track_cost() as meter:
        hopscope.evaluate(questions, **arguments)
    assert estimate["dollars"] is None
    assert estimate["calls"] == pytest.approx(meter.totals.calls, abs=QUESTION_COUNT / 2)


def test_a_dry_run_reports_invalid_input(tmp_path):
    result = invoke_cli("eval", tmp_path / "missing.jsonl", "--out", tmp_path / "run", "--dry-run")
    assert result.exit_code == 2
    assert "missing.jsonl" in result.stderr


@pytest.mark.slow
def test_optimize_spends_at_most_its_limit_and_saves_a_program(server, tmp_path):
    questions = write_questions(tmp_path, 400)
    options = ["--out", tmp_path / "program.json", "--dollars", 0.1, "--json", *build_options(server, *PRICES)]
    result = json.loads(invoke_cli("optimize", questions, *options).stdout)
    assert server.bill <= 0.1
    assert result["dollars"] == pytest.approx(server.bill)
    assert result["ended_by"] == "dollars"
    assert (tmp_path / "program.json").exists()
    assert len({json.dumps(body) for body in server.requests}) == len(server.requests)


@pytest.mark.slow
def test_a_dspy_optimizer_saves_a_program_within_the_limit(server, tmp_path):
    questions = write_questions(tmp_path, 60)
    arguments = {"optimizer": "random-search", "budget": 60, "holdout": 4, "shots": 1, "out": tmp_path / "program.json"}
    arguments["config"] = build_config(server, *PRICES)
    assert hopscope.optimize(questions, dollars=0.04, **arguments)["ended_by"] == "dollars"
    assert server.bill <= 0.04
    assert (tmp_path / "program.json").exists()


@pytest.mark.slow
@pytest.mark.parametrize(("option", "expected"), [((), "0 model calls, 1 cached"), (("--no-cache",), "1 model calls")])
def test_a_local_model_reads_earlier_runs_by_default(photos, option, expected):
    model = ["--set", f"vlm.model={SMALL_VLM}", "--set", "vlm.image_size=512"]
    arguments = ["ask", photos / "cat.jpg", "Which animal is this?", "--dollars", 0.01, *model]
    invoke_cli(*arguments)
    assert expected in invoke_cli(*arguments, *option).stderr
