"""Tests of what the client sends to a server, and of how it reads the answer."""

import base64
import io
import json
import math
import re
from types import SimpleNamespace

import dspy
import numpy as np
import pytest
from PIL import Image
from pydantic import BaseModel
from safetensors.numpy import save_file
from servers import FakeServer, build_error, build_response, format_sent_turns, list_server_overrides
from support import SMALL_VLM, read_jsonl, write_jsonl

import hopscope
from hopscope.backends.client.gbnf import convert_regex_to_gbnf
from hopscope.backends.client.image_encoding import ImageResolution, build_data_url
from hopscope.backends.client.model_size import find_parameter_count
from hopscope.config import ModelSettings
from hopscope.core.prompt import TaskPrompt, TaskQuestion
from hopscope.data.image_loader import LazyImage

# The back end, and the request fields that take effect on it.
SERVER_KINDS = {
    "regex": ("vllm", {"structured_outputs"}),
    "grammar": ("llama-server", {"grammar"}),
    "json_schema": ("openai", {"response_format"}),
    "none": ("openai", set()),
}
EXIF_ORIENTATION = 0x0112
EXIF_ARTIST = 0x013B


@pytest.fixture
def server(monkeypatch, tmp_path):
    monkeypatch.setenv("HOPSCOPE_CACHE", str(tmp_path / "cache"))
    with FakeServer() as fake_server:
        yield fake_server


def load_server_config(server, *overrides):
    return hopscope.load_config(None, list_server_overrides(server, *overrides))


def run_direct(server, photos, kind, response, question="What?", choices=None):
    """Return the answer of `Direct` on a server of that kind, whose model writes `response`."""
    backend, server.supported_fields = SERVER_KINDS[kind]
    server.answer = lambda body: build_response(
        json.dumps({"answer": response}) if "response_format" in body else response
    )
    with hopscope.using(load_server_config(server, f"vlm.backend={backend}")):
        return hopscope.Direct()(hopscope.ImageFile(photos / "cat.jpg"), question, choices).answer


def decode_data_url(url):
    return base64.b64decode(url.partition(",")[2])


def test_vllm_receives_the_regex_and_a_prefill(server, photos):
    server.answer = lambda body: build_response(" B")
    with hopscope.using(load_server_config(server)):
        assert hopscope.Best()(hopscope.ImageFile(photos / "cat.jpg"), "Who?", ["dog", "cat"]).answer == "cat"
    (body,) = server.requests
    assert body["continue_final_message"] is True
    assert body["add_generation_prompt"] is False
    assert body["temperature"] == 0
    assert body["messages"][-1] == {"role": "assistant", "content": "Answer:"}
    assert re.fullmatch(body["structured_outputs"]["regex"], " A")
    assert not re.fullmatch(body["structured_outputs"]["regex"], " C")


@pytest.mark.parametrize(("overrides", "expected_size"), [([], (1700, 2200)), (["vlm.image_size=220"], (170, 220))])
def test_server_receives_full_resolution_unless_image_size_is_set(server, tmp_path, overrides, expected_size):
    Image.new("RGB", (1700, 2200), "white").save(tmp_path / "page.png")
    hopscope.ask(tmp_path / "page.png", "What?", config=load_server_config(server, *overrides))
    url = server.requests[0]["messages"][0]["content"][0]["image_url"]["url"]
    assert Image.open(io.BytesIO(decode_data_url(url))).size == expected_size


@pytest.mark.parametrize(("orientation", "expected_format"), [(1, "JPEG"), (6, "PNG")])
@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 2}])
def test_photograph_is_sent_with_its_pixels_and_without_metadata(tmp_path, orientation, expected_format, options):
    exif = Image.Exif()
    exif[EXIF_ORIENTATION] = orientation
    exif[EXIF_ARTIST] = "private"
    noise = np.random.default_rng(0).integers(0, 256, (120, 140, 3), dtype=np.uint8)
    file = tmp_path / "photo.jpg"
    Image.fromarray(noise).save(file, exif=exif, comment="private", **options)
    file.write_bytes(file.read_bytes() + b"private trailer")
    image = LazyImage.from_path(file)
    content = decode_data_url(build_data_url(image, ImageResolution()))
    sent = Image.open(io.BytesIO(content))
    assert sent.format == expected_format
    assert sent.tobytes() == image.load().tobytes()
    assert b"private" not in content


def test_truncated_photograph_is_not_sent(photos):
    image = LazyImage.from_bytes((photos / "cat.jpg").read_bytes()[:5000])
    with pytest.raises(hopscope.InputError, match="can't be decoded"):
        build_data_url(image, ImageResolution())


@pytest.mark.parametrize("kind", SERVER_KINDS)
def test_short_answer_ends_only_at_a_line_break(server, photos, kind):
    for expected in ("amazon.com", "report.pdf", "10 a.m.", "No. 5", "$.99", "東京。"):
        assert run_direct(server, photos, kind, expected, question=f"{expected}?") == expected
    assert run_direct(server, photos, kind, "No. 5\nIt is on the bottle.") == "No. 5"


@pytest.mark.parametrize("kind", SERVER_KINDS)
def test_option_letter_is_returned_as_its_choice(server, photos, kind):
    assert run_direct(server, photos, kind, "B", choices=["B", 'a "cat"']) == 'a "cat"'


def test_unconstrained_servers_verbose_choice_is_left_to_the_extractor(server, photos):
    assert run_direct(server, photos, "none", "(B) cat", choices=["dog", "cat"]) == "(B) cat"


@pytest.mark.parametrize("kind", SERVER_KINDS)
def test_free_format_sends_only_the_tasks_text(server, photos, kind):
    question = TaskQuestion("Who?", TaskPrompt("Solve: who?", None, max_tokens=900, answer_format="free"))
    assert run_direct(server, photos, kind, "First.\n\nSecond.", question) == "First.\n\nSecond."
    (body,) = server.requests
    assert body["messages"][0]["content"][1:] == [{"type": "text", "text": "Solve: who?"}]
    assert body["max_tokens"] == 900
    assert body.keys().isdisjoint({"structured_outputs", "grammar", "response_format"})


def test_budget_above_the_context_falls_back_to_the_servers_limit(server, photos):
    rejection = build_error(400, "'max_tokens' is too large")
    server.answer = lambda body: rejection if "max_tokens" in body else build_response("Cat")
    question = TaskQuestion("Who?", TaskPrompt("Who?", None, max_tokens=16384, answer_format="free"))
    with hopscope.using(load_server_config(server)):
        assert hopscope.Direct()(hopscope.ImageFile(photos / "cat.jpg"), question).answer == "Cat"


def test_system_prompt_is_sent_and_is_part_of_the_cache_key(server, photos):
    for system_prompt in ("Be exact.", "Be exact.", "Be kind."):
        config = load_server_config(server, f"vlm.system_prompt={system_prompt}")
        with hopscope.track_cost(cache=True):
            hopscope.ask(photos / "cat.jpg", "Who?", config=config)
    assert [body["messages"][0] for body in server.requests] == [
        {"role": "system", "content": "Be exact."},
        {"role": "system", "content": "Be kind."},
    ]


def test_system_prompt_is_part_of_a_runs_identity(server, photos, tmp_path):
    data = write_jsonl(tmp_path / "q.jsonl", [{"image": str(photos / "cat.jpg"), "question": "Who?", "answer": "cat"}])
    hopscope.evaluate(data, out=tmp_path / "run", program="direct", config=load_server_config(server))
    config = load_server_config(server, "vlm.system_prompt=Be exact.")
    with pytest.raises(hopscope.InputError, match="different run"):
        hopscope.evaluate(data, out=tmp_path / "run", program="direct", config=config)


@pytest.mark.parametrize(
    "overrides",
    [
        ["vlm.backend=openai"],
        pytest.param(["vlm.backend=litellm", "vlm.model=openai/gpt-4o-mini"], marks=pytest.mark.slow),
    ],
)
def test_json_schema_server_runs_best_and_apcot(server, photos, overrides):
    server.supported_fields = {"response_format", "logprobs"}
    config = load_server_config(server, *overrides)
    tokens = [{'{"answer":': 0}, {'"no': math.log(0.6), '"yes': math.log(0.4), "null": -9}, {'"}': 0}]
    server.answer = lambda body: build_response('{"answer":"no"}', tokens=tokens)
    assert hopscope.ask(photos / "cat.jpg", "Is there a dog?", "best", config).path == ["Is there a dog? 40% yes"]
    schema = server.requests[0]["response_format"]["json_schema"]["schema"]
    assert schema["properties"]["answer"]["enum"] == ["no", "yes"]

    server.answer = lambda body: build_response(
        json.dumps({"answer": "A cat sits here." if "Explain" in str(body) else "cat"})
    )
    result = hopscope.ask(photos / "cat.jpg", "Who?", "apcot", config)
    assert result.answer == "cat"
    assert result.path == ["A cat sits here."]


def test_pydantic_output_is_sent_as_its_schema(server, photos):
    class Pet(BaseModel):
        legs: int

    class ListPets(dspy.Signature):
        image: dspy.Image = dspy.InputField()
        pets: list[Pet] = dspy.OutputField()

    server.supported_fields = {"response_format"}
    server.answer = lambda body: build_response('{"answer": [{"legs": 4}]}')
    with hopscope.using(load_server_config(server, "vlm.backend=openai")):
        assert dspy.Predict(ListPets)(image=hopscope.ImageFile(photos / "cat.jpg")).pets == [Pet(legs=4)]
    assert "Pet" in server.requests[0]["response_format"]["json_schema"]["schema"]["$defs"]


def test_response_outside_its_type_is_an_error_on_an_unconstrained_server(server, photos):
    server.supported_fields = set()
    server.answer = lambda body: build_response("Sure. There are two.")
    predict = dspy.Predict("image: dspy.Image, question -> answer: int")
    with hopscope.using(load_server_config(server)), pytest.raises(hopscope.HopscopeError, match="does not match"):
        predict(image=hopscope.ImageFile(photos / "cat.jpg"), question="How many?")


def test_grammar_escapes_characters_that_llama_cpp_would_misread():
    grammar = convert_regex_to_gbnf(r'(?:a|\.")[^\s.]{2,}')
    assert grammar.startswith(r"root ::= ( [a] | [\U0000002e] [\U00000022] ) [^ \t-\r")


@pytest.mark.parametrize(("kind", "expected_guidance"), [("regex", "narrowed"), ("json_schema", None), ("none", None)])
def test_auto_guide_applies_to_a_small_served_model_that_can_enforce_it(
    server, photos, tmp_path, kind, expected_guidance
):
    save_file({"weight": np.zeros((3, 4), np.float32)}, tmp_path / "model.safetensors")
    backend, server.supported_fields = SERVER_KINDS[kind]
    server.answer = lambda body: build_response('{"answer": "a cat"}' if "response_format" in body else "a cat")
    guide = SimpleNamespace(pattern=lambda inputs: r"a [^\n]+")
    predict = hopscope.Predictor("image: dspy.Image, question -> answer", guide=guide)
    with hopscope.using(load_server_config(server, f"vlm.backend={backend}", f"vlm.model={tmp_path}")):
        prediction = predict(image=hopscope.ImageFile(photos / "cat.jpg"), question="Who?")
    assert prediction.get("guidance") == expected_guidance


@pytest.mark.parametrize(
    ("backend", "model", "expected_count"),
    [
        ("vllm", "owner/name-500M-Instruct", 500_500_000),
        ("llama-server", "owner/name2.5-1.7b:Q8_0", 1_750_000_000),
        ("litellm", "hosted_vllm/owner/name-30B-A3B", 30_500_000_000),
        ("vllm", "owner/name-Instruct-1M", None),
        ("litellm", "openai/gpt-4o", None),
        ("openai", "gpt-4o", None),
    ],
)
def test_parameter_count_is_read_from_the_size_in_a_hub_id(server, backend, model, expected_count):
    assert find_parameter_count(ModelSettings(backend=backend, model=model, url=server.url)) == expected_count


@pytest.mark.slow
def test_served_model_has_the_parameter_count_of_its_local_copy(server, small_config):
    local_count = hopscope.language_model(small_config.vlm).engine.get_parameter_count()
    served_settings = load_server_config(server, f"vlm.model={SMALL_VLM}").vlm
    assert hopscope.language_model(served_settings).engine.get_parameter_count() == local_count


@pytest.mark.parametrize("kind", SERVER_KINDS)
def test_run_records_the_prompts_and_responses_in_the_server_log(server, photos, tmp_path, kind):
    backend, server.supported_fields = SERVER_KINDS[kind]
    content = '{"answer": "It is a cat."}' if kind == "json_schema" else "It is a cat."
    server.answer = lambda _: build_response(content)
    data = write_jsonl(tmp_path / "q.jsonl", [{"image": str(photos / "cat.jpg"), "question": "Who?", "answer": "cat"}])
    config = load_server_config(server, f"vlm.backend={backend}", "vlm.system_prompt=Be exact.")
    hopscope.evaluate(data, out=tmp_path / "run", program="direct" if kind == "none" else "apcot", config=config)
    (row,) = read_jsonl(tmp_path / "run/predictions.jsonl")
    assert [call["prompt"] for call in row["calls"]] == list(map(format_sent_turns, server.requests))
    assert {call["output"] for call in row["calls"]} == {content}
