"""Tests of runs against a server: failures, retries, request limits, caching and API keys."""

import gc
import itertools
import json
import re
import shutil
import threading
import time
from pathlib import Path

import pytest
from servers import FakeRequestHandler, FakeServer, build_error, build_response, get_question, list_server_overrides
from support import invoke_cli, read_jsonl, write_jsonl

import hopscope
from hopscope.backends.client import connection
from hopscope.backends.client.image_encoding import encode_image
from hopscope.backends.client.server_engine import ServerEngine

API_KEY = "a-key/that+must-stay-secret"
LITELLM = ["vlm.backend=litellm", "vlm.model=openai/fake"]
BACKENDS = [pytest.param([], id="vllm"), pytest.param(LITELLM, id="litellm", marks=pytest.mark.slow)]
CAT_RESPONSE = build_response("Cat")
REFUSAL = {"choices": [{"message": {"refusal": "I can't help."}}], "model": "fake"}
QUOTA_ERROR = build_error(429, "No credit", code="insufficient_quota")


@pytest.fixture
def server(monkeypatch, tmp_path):
    monkeypatch.setattr(connection, "INITIAL_BACKOFF_SECONDS", 0.01)
    monkeypatch.setenv("HOPSCOPE_CACHE", str(tmp_path / "cache"))
    with FakeServer() as fake_server:
        yield fake_server


@pytest.fixture
def earlier_responses():
    with hopscope.track_cost(cache=True):
        yield


def to_cli_options(overrides):
    return [part for override in overrides for part in ("--set", override)]


@pytest.fixture
def run_eval(server, photos, tmp_path):
    """Run `hopscope eval` on questions Q0, Q1, ... They alternate between two images, or share one in tens."""

    def run(*overrides, count=4, program="direct", out="run", target=server, many_images=False):
        rows = []
        for index in range(count):
            image = photos / ("cat.jpg", "woman.jpg")[index % 2]
            if many_images:
                image = tmp_path / f"{index // 10:03}.jpg"
                if not image.exists():
                    shutil.copyfile(photos / "cat.jpg", image)
            rows.append({"image": str(image), "question": f"Q{index}", "answer": "cat"})
        data = write_jsonl(tmp_path / "q.jsonl", rows)
        options = to_cli_options(list_server_overrides(target, "vlm.image_size=64", *overrides))
        return invoke_cli("eval", data, "--program", program, "--out", tmp_path / out, "--json", *options)

    return run


def read_summary(result):
    return json.loads(result.stdout)


def read_errors(tmp_path):
    return {row["question"]: row["error"] for row in read_jsonl(tmp_path / "run/predictions.jsonl") if row["error"]}


def get_question_index(body):
    return int(get_question(body)[1:])


def test_program_is_rejected_if_the_server_ignores_constraints(server, run_eval, tmp_path):
    server.supported_fields = set()
    result = run_eval(program="best")
    assert result.exit_code == 2
    assert "ignores constraints" in result.stderr
    assert "a prefilled reply (or a constraint in its place) and log-probabilities" in result.stderr
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("backend", BACKENDS)
def test_retry_after_header_is_honored(server, run_eval, backend):
    request_times = []

    def answer(body):
        request_times.append(time.monotonic())
        return build_error(429, "slow down", {"Retry-After": 0.5}) if len(request_times) == 1 else CAT_RESPONSE

    server.answer = answer
    assert run_eval(*backend, count=1).exit_code == 0
    assert request_times[1] - request_times[0] >= 0.5


def test_long_retry_after_stops_the_run(server, run_eval):
    server.answer = lambda body: build_error(429, "slow down", {"Retry-After": 3600})
    result = run_eval(count=1)
    assert result.exit_code == 1
    assert "asks for a wait of 3600 s" in result.stderr


def test_transient_error_is_retried(server, run_eval):
    server.answer = lambda body: build_error(500, "oops") if len(server.requests) < 3 else CAT_RESPONSE
    assert run_eval(count=1).exit_code == 0


@pytest.mark.parametrize(
    ("fail", "message"),
    [
        (lambda: build_error(500, "oops"), "500"),
        (lambda: build_error(400, "too long"), "refuses this request"),
        pytest.param(lambda: time.sleep(3), "Timeout", marks=pytest.mark.slow),
        (lambda: (200, CAT_RESPONSE, {"Content-Length": 9999}), "payload is not completed"),
        (lambda: {"choices": []}, "not a chat completion"),
        (lambda: build_response("Ca", "length"), "truncated it after 2 tokens"),
        (lambda: build_response("", "content_filter"), "content_filter"),
        (lambda: build_response(None), "it is blank"),
        (lambda: build_response(" \n"), "it is blank"),
        (lambda: build_response("<think>It may be a", "length"), "reasoning used all"),
        (lambda: build_response("A cat", "length") | {"usage": {"completion_tokens": 576}}, "truncated it after 576"),
        (lambda: REFUSAL, "refused: I can't help."),
    ],
)
def test_failure_affects_only_its_question_which_a_rerun_retries(server, run_eval, tmp_path, fail, message):
    server.answer = lambda body: fail() if get_question(body) == "Q1" else CAT_RESPONSE
    assert run_eval("vlm.timeout=0.7", "vlm.retries=1").exit_code == 1
    assert list(read_errors(tmp_path)) == ["Q1"]
    assert message in read_errors(tmp_path)["Q1"]
    server.answer = lambda body: CAT_RESPONSE
    server.requests.clear()
    assert read_summary(run_eval())["accuracy"] == 100
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("response", "reason", "backend", "max_request_count"),
    [
        (QUOTA_ERROR, "No credit", [], 20),
        pytest.param(QUOTA_ERROR, "No credit", LITELLM, 20, marks=pytest.mark.slow),
        (build_error(400, "Your account is on hold"), "account is on hold", [], 200),
        (build_error(500, "image input is not supported"), "not supported", [], 200),
        (REFUSAL, "can't help", [], 200),
    ],
)
def test_run_with_only_failures_stops_early(server, run_eval, response, reason, backend, max_request_count):
    server.answer = lambda body: response
    result = run_eval(*backend, "vlm.retries=1", "vlm.concurrency=16", count=1000, many_images=True)
    assert result.exit_code == 1
    assert reason in result.stderr
    assert len(server.requests) < max_request_count


def test_permanently_failing_questions_do_not_block_the_others(server, run_eval):
    server.answer = lambda body: build_response(None) if get_question_index(body) < 40 else CAT_RESPONSE
    results = [run_eval("vlm.concurrency=1", count=60, many_images=True) for _ in range(3)]
    assert "failed in a row" in results[0].stderr
    assert [read_summary(result)["errors"] for result in results[1:]] == [40, 40]


@pytest.mark.parametrize("backend", BACKENDS)
def test_timeout_ends_a_response_that_arrives_slowly(server, photos, backend):
    class SlowHandler(FakeRequestHandler):
        def do_POST(self):
            self.wfile.write(b"HTTP/1.1 200 OK\r\nX: ")
            for _ in range(200):
                self.wfile.write(b"x")
                time.sleep(0.05)

    server.RequestHandlerClass = SlowHandler
    config = hopscope.load_config(None, list_server_overrides(server, *backend, "vlm.timeout=0.3", "vlm.retries=0"))
    with pytest.raises(hopscope.InputError, match="Timeout"):
        hopscope.ask(photos / "cat.jpg", "Who?", config=config)


@pytest.mark.usefixtures("earlier_responses")
def test_changed_model_stops_the_run_and_shares_no_cached_responses(server, run_eval, photos):
    def answer(body):
        server.model = "other" if len(server.requests) > 2 else "fake"
        return build_response("Cat" if server.model == "fake" else "Dog")

    server.answer = answer
    config = hopscope.load_config(None, list_server_overrides(server))
    assert hopscope.ask(photos / "cat.jpg", "Who?", config=config).answer == "Cat"
    result = run_eval("vlm.concurrency=1")
    assert result.exit_code == 1
    assert "changed its model from fake to other" in result.stderr
    assert hopscope.ask(photos / "cat.jpg", "Who?", config=config).answer == "Dog"
    assert "different run" in run_eval().stderr


def test_proxy_from_the_environment_is_used(server, run_eval, monkeypatch):
    with FakeServer() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url.removesuffix("/v1"))
        monkeypatch.setenv("no_proxy", "")
        assert run_eval().exit_code == 0
    assert len(proxy.requests) == 4
    assert server.requests == []


def test_each_image_is_encoded_once(run_eval):
    encode_image.cache_clear()
    assert run_eval(count=64).exit_code == 0
    assert encode_image.cache_info().misses == 2


@pytest.mark.slow
def test_many_configs_leak_no_threads_files_or_engines(server, photos):
    def count_resources_after(revisions):
        for revision in revisions:
            overrides = list_server_overrides(server, f"vlm.revision={revision}", f"vlm.timeout={9 + revision}")
            hopscope.ask(photos / "cat.jpg", "Who?", config=hopscope.load_config(None, overrides))
        gc.collect()
        return {
            "threads": threading.active_count(),
            "files": len(list(Path("/dev/fd").iterdir())),
            "engines": sum(type(instance) is ServerEngine for instance in gc.get_objects()),
        }

    counts_before = count_resources_after(range(20))
    counts_after = count_resources_after(range(20, 150))
    for resource, count in counts_after.items():
        assert count <= counts_before[resource] + 5, resource


def test_server_failure_stops_the_run_which_resumes(server, run_eval, tmp_path):
    def answer(body):
        server.is_down = len(server.requests) >= 10
        return CAT_RESPONSE

    server.answer = answer
    result = run_eval("vlm.concurrency=1", count=60)
    assert result.exit_code == 1
    assert "does not answer" in result.stderr
    assert [row["error"] for row in read_jsonl(tmp_path / "run/predictions.jsonl")] == [None] * 10
    server.is_down = False
    server.answer = lambda body: CAT_RESPONSE
    assert read_summary(run_eval(count=60))["accuracy"] == 100
    assert len(server.requests) == 60


def test_requests_are_limited_grouped_by_image_and_counted(server, run_eval):
    open_questions = set()
    open_counts = []

    def answer(body):
        open_questions.add(get_question(body))
        time.sleep(0.02)
        open_counts.append(len(open_questions))
        open_questions.remove(get_question(body))
        return CAT_RESPONSE

    server.answer = answer
    overrides = ("vlm.input_price=2", "vlm.output_price=10", "vlm.concurrency=3")
    assert read_summary(run_eval(*overrides, count=30))["usage"] == {
        "calls": 30,
        "cached_calls": 0,
        "guided_replies": 0,
        "forced_replies": 0,
        "input_tokens": 3000,
        "output_tokens": 60,
        "cost": pytest.approx(0.0066),
    }
    assert max(open_counts) == 3
    image_runs = list(itertools.groupby(get_question_index(body) % 2 for body in server.requests))
    assert len(image_runs) <= 6
    with hopscope.track_cost(cache=True):
        assert read_summary(run_eval(*overrides, count=30, out="again"))["usage"]["cached_calls"] == 30


@pytest.mark.usefixtures("earlier_responses")
def test_two_endpoints_share_no_cached_responses(run_eval):
    assert read_summary(run_eval())["accuracy"] == 100
    with FakeServer() as other_server:
        other_server.answer = lambda body: build_response("Dog")
        assert read_summary(run_eval(target=other_server, out="other"))["accuracy"] == 0


@pytest.mark.parametrize("backend", BACKENDS)
def test_api_key_reaches_only_its_server_and_no_file(server, run_eval, tmp_path, monkeypatch, backend):
    monkeypatch.setenv("OPENAI_API_KEY", API_KEY)
    assert run_eval(*backend, out="keyless").exit_code == 0
    assert API_KEY not in str(server.authorization_headers)

    overrides = (*backend, "vlm.api_key_env=OPENAI_API_KEY", "vlm.revision=2")
    server.api_key = "another"
    rejected = run_eval(*overrides)
    assert rejected.exit_code == 2
    assert "refuses the key" in rejected.stderr

    server.api_key = API_KEY
    key_echo = build_error(400, API_KEY.replace("/", "\\/"))
    server.answer = lambda body: key_echo if get_question(body) == "Q1" else CAT_RESPONSE
    accepted = run_eval(*overrides)
    assert read_summary(accepted)["errors"] == 1
    written = b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert "must-stay" not in rejected.output + accepted.output + written.decode(errors="replace")


def test_check_reports_each_backend(server):
    llm_overrides = ["llm.backend=openai", f"llm.url={server.url}", "llm.api_key_env=UNSET"]
    server.answer = lambda body: build_response("Yes", tokens=[{"Yes": -0.1}])
    result = invoke_cli("check", *to_cli_options(list_server_overrides(server, "grounder.kind=vlm", *llm_overrides)))
    assert result.exit_code == 1
    assert re.search(r'backend = "vllm".*# vlm: answers.*# llm: FAILED.*# grounder: answers', result.stdout, re.DOTALL)
