"""Tests of the capability probes, and of what follows from their results."""

import dspy
import pytest
from servers import FakeServer, build_error, build_response, list_server_overrides
from support import SMALL_VLM, write_jsonl

import hopscope
from hopscope.backends.base import LOGPROBS
from hopscope.backends.client import connection
from hopscope.backends.client.image_tokens import describe_image_tokens
from hopscope.backends.generation import GenerationRequest
from hopscope.errors import ServerDownError
from hopscope.predict.reranked_program import RerankedProgram
from hopscope.predict.reranker import AnswerReranker

FAILURES = {"blank": build_response(""), "503": build_error(503, "overloaded")}


@pytest.fixture
def server(monkeypatch, tmp_path):
    monkeypatch.setattr(connection, "INITIAL_BACKOFF_SECONDS", 0.001)
    monkeypatch.setenv("HOPSCOPE_CACHE", str(tmp_path / "cache"))
    with FakeServer() as fake_server:
        yield fake_server


def load_server_config(server, *overrides):
    return hopscope.load_config(None, list_server_overrides(server, *overrides))


def get_engine(server, *overrides):
    return hopscope.language_model(load_server_config(server, *overrides).vlm).engine


def intercept_field(server, field, responses):
    """Answer each request that has `field` with the next of `responses`, for as long as there is one."""
    handle_body = server.handle_body
    server.handle_body = lambda body, key: responses.pop() if field in body and responses else handle_body(body, key)


@pytest.fixture
def question_file(photos, tmp_path):
    return write_jsonl(tmp_path / "q.jsonl", [{"image": str(photos / "cat.jpg"), "question": "Who?", "answer": "cat"}])


@pytest.mark.parametrize("field", ["logprobs", "structured_outputs"])
@pytest.mark.parametrize("failure", [*FAILURES.values(), build_response("Hello")], ids=[*FAILURES, "ignored"])
def test_failed_probe_is_retried(server, field, failure):
    intercept_field(server, field, [failure])
    assert get_engine(server).get_missing_capabilities() == set()


@pytest.mark.parametrize("field", ["logprobs", "structured_outputs"])
@pytest.mark.parametrize("failure", FAILURES)
def test_probe_that_keeps_failing_records_no_missing_capability(server, field, failure):
    responses = [FAILURES[failure]] * 20
    intercept_field(server, field, responses)
    engine = get_engine(server)
    with pytest.raises(ServerDownError, match="no usable response to the probe"):
        engine.get_missing_capabilities()
    responses.clear()
    assert engine.get_missing_capabilities() == set()


def test_truncated_whitespace_is_not_taken_for_reasoning(server, photos):
    server.answer = lambda body: build_response("  ", "length")
    with pytest.raises(hopscope.HopscopeError, match="truncated"):
        hopscope.ask(photos / "cat.jpg", "Who?", config=load_server_config(server))
    assert len(server.requests) == 1


def test_rejected_field_is_a_missing_capability(server):
    intercept_field(server, "logprobs", [build_error(400, "logprobs are not supported")])
    assert get_engine(server).get_missing_capabilities() == {LOGPROBS}


def test_prefill_is_quoted_for_a_server_that_rejects_it(server, photos):
    intercept_field(server, "continue_final_message", [build_error(400, "unknown field")] * 20)
    server.answer = lambda body: build_response(" B")
    with hopscope.using(load_server_config(server)):
        assert hopscope.Best()(hopscope.ImageFile(photos / "cat.jpg"), "Who?", ["dog", "cat"]).answer == "cat"
    assert "Your reply so far is:\nAnswer:" in server.requests[0]["messages"][-1]["content"][-1]["text"]


@pytest.mark.parametrize(
    ("backend", "expected"),
    [("vllm", {"top_k": -1, "repetition_penalty": 1}), ("llama-server", {"top_k": 0, "repeat_penalty": 1})],
)
def test_neutral_sampling_values_replace_the_servers_defaults(server, photos, backend, expected):
    predict = dspy.Predict("image: dspy.Image, question -> answer", temperature=1, top_p=0.5)
    with hopscope.using(load_server_config(server, f"vlm.backend={backend}")):
        predict(image=hopscope.ImageFile(photos / "cat.jpg"), question="Who?")
    assert server.requests[0].items() >= (expected | {"top_p": 0.5, "min_p": 0}).items()


def test_neutral_sampling_values_are_omitted_if_the_server_rejects_them(server, photos):
    intercept_field(server, "min_p", [build_error(400, "unknown field")] * 20)
    assert hopscope.ask(photos / "cat.jpg", "Who?", config=load_server_config(server)).answer == "Cat"


def test_reranker_is_refused_without_log_probabilities(server, question_file, photos, tmp_path):
    server.supported_fields = {"structured_outputs"}
    program = RerankedProgram(hopscope.Direct(), AnswerReranker(weights={}, biases={}, labelled=[]))
    with pytest.raises(hopscope.InputError, match=r"reranker .* needs log-probabilities"):
        hopscope.evaluate(question_file, out=tmp_path / "run", program=program, config=load_server_config(server))
    assert server.requests == []
    with hopscope.using(load_server_config(server)), pytest.raises(hopscope.InputError, match="reranker needs"):
        program(image=hopscope.ImageFile(photos / "cat.jpg"), question="Who?")


@pytest.mark.parametrize(("api_key", "expected"), [("a-key/that+is-secret", "It is [key]"), ("EMPTY", "It is EMPTY")])
def test_key_in_a_successful_response_is_redacted(server, monkeypatch, api_key, expected):
    monkeypatch.setenv("SERVER_KEY", api_key)
    monkeypatch.setattr("hopscope.redaction._registered_secrets", set())
    engine = get_engine(server, "vlm.api_key_env=SERVER_KEY")
    engine.get_identity()
    response = build_response(f"It is {api_key}", tokens=[{"It is ": 0}, {api_key[:9]: 0}, {api_key[9:]: 0}])
    server.handle_body = lambda body, key: response
    completion = engine.generate(GenerationRequest((("user", ("Key?",)),)))
    assert completion.text == expected
    assert b"is-secret" not in completion.to_json()


def answer_with_input_tokens(server, image_token_count):
    server.answer = lambda body: build_response("Cat") | {"usage": {"prompt_tokens": 100 + image_token_count}}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("image_token_count", "expected"),
    [(66, "takes 66 tokens, as on the local engine"), (860, "resizes images differently: a 1600x1200 image takes 860")],
)
def test_check_compares_image_tokens_with_the_local_engine(server, image_token_count, expected):
    answer_with_input_tokens(server, image_token_count)
    config = load_server_config(server, f"vlm.model={SMALL_VLM}", "vlm.image_size=512", "grounder.kind=vlm")
    assert expected in hopscope.check(config)["checks"][0]["detail"]


def test_image_tokens_are_not_requested_for_an_unknown_model(server):
    assert describe_image_tokens(get_engine(server), load_server_config(server).vlm) is None
    assert server.requests == []


@pytest.mark.parametrize(
    ("image_token_count", "model", "expected_line_count"), [(800, "fake", 2), (20, "fake", 0), (800, "other", 0)]
)
def test_compare_shows_differently_resized_images(
    server, question_file, tmp_path, image_token_count, model, expected_line_count
):
    hopscope.evaluate(question_file, out=tmp_path / "before", program="direct", config=load_server_config(server))
    answer_with_input_tokens(server, image_token_count)
    config = load_server_config(server, "vlm.revision=2", f"vlm.model={model}")
    hopscope.evaluate(question_file, out=tmp_path / "after", program="direct", config=config)
    diff = hopscope.compare(tmp_path / "before", tmp_path / "after")["comparisons"][0]["diff"]
    assert sum("mean input tokens of 1 questions" in line for line in diff) == expected_line_count
