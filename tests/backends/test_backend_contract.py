"""The contract that every back end must meet, on real models.

| Id | Runs if |
|---|---|
| `local` | Always |
| `llama`, `json_schema` | HOPSCOPE_LLAMA names a directory from .ci/install-llama-server |
| `managed` | HOPSCOPE_TEST_VLLM names vLLM's executable |
| `url` | HOPSCOPE_TEST_URL is a server's address. HOPSCOPE_TEST_SET may add overrides, separated by spaces |
"""

import math
import os
import re
import shlex
from pathlib import Path
from typing import Literal

import dspy
import pytest
from pydantic import BaseModel
from servers import build_llama_command, run_server
from support import SMALL_VLM, read_jsonl, write_jsonl

import hopscope
from hopscope.backends.generation import GenerationRequest
from hopscope.backends.models import unload_models
from hopscope.data.image_loader import LazyImage

pytestmark = pytest.mark.slow

STORY_TURNS = (("user", ("Write a story.",)),)


def require_variable(name):
    if not os.environ.get(name):
        pytest.skip(f"{name} is not set")
    return os.environ[name]


def load_small_config(*overrides):
    settings = [f"vlm.model={SMALL_VLM}", "vlm.image_size=512", "vlm.dtype=float32", "grounder.kind=vlm"]
    return hopscope.load_config(None, [*settings, "engine.response_cache_mb=0", *overrides])


@pytest.fixture(scope="module")
def llama_url(tmp_path_factory):
    command = build_llama_command(Path(require_variable("HOPSCOPE_LLAMA")).absolute(), "256M", 1)
    with run_server(command, tmp_path_factory.mktemp("llama") / "log") as url:
        yield url


@pytest.fixture(scope="module", params=["local", "llama", "json_schema", "managed", "url"])
def config(request):
    overrides = []
    if request.param in ("llama", "json_schema"):
        backend = "llama-server" if request.param == "llama" else "openai"
        overrides = [f"vlm.backend={backend}", f"vlm.url={request.getfixturevalue('llama_url')}"]
    elif request.param == "managed":
        overrides = ["vlm.backend=vllm", f"vlm.command={require_variable('HOPSCOPE_TEST_VLLM')}"]
    elif request.param == "url":
        overrides = ["vlm.backend=vllm", f"vlm.url={require_variable('HOPSCOPE_TEST_URL')}"]
        overrides += shlex.split(os.environ.get("HOPSCOPE_TEST_SET", ""))
    yield load_small_config(*overrides)
    unload_models(keep=[load_small_config().vlm])


@pytest.fixture
def engine(config):
    with hopscope.using(config):
        yield dspy.settings.lm.engine


@pytest.fixture
def native_engine(engine, config):
    """The engine, for a test that does not concern the way in which a constraint is sent."""
    if config.vlm.backend == "openai" and config.vlm.model == SMALL_VLM:
        pytest.skip("the same server runs this test as llama-server")
    return engine


@pytest.fixture
def cat(photos):
    return LazyImage.from_path(photos / "cat.jpg")


def test_outputs_have_their_types(engine):
    class Pet(BaseModel):
        legs: int
        furry: bool

    class DescribeAnimal(dspy.Signature):
        animal: str = dspy.InputField()
        kind: Literal["café", 'a "b"'] = dspy.OutputField()
        pet: Pet = dspy.OutputField()

    result = dspy.Predict(DescribeAnimal)(animal="cat")
    assert result.kind in ("café", 'a "b"')
    assert isinstance(result.pet, Pet)


def test_completion_matches_its_regex(engine):
    completion = engine.generate(GenerationRequest(STORY_TURNS, regex=r" ?[0-9]{3}-(?:é|ü)", max_tokens=16))
    assert re.fullmatch(r"[0-9]{3}-[éü]", completion.text.strip())


def test_prefill_is_continued_and_not_repeated(native_engine):
    turns = (("user", ("Count to ten.",)), ("assistant", ("1, 2, 3, 4,",)))
    assert re.match(r"\s*5", native_engine.generate(GenerationRequest(turns, max_tokens=4)).text)


def test_apcot_answers_with_three_calls(native_engine, config, photos, tmp_path):
    row = {"image": str(photos / "cat.jpg"), "question": "What animal is this?", "answer": "cat"}
    data = write_jsonl(tmp_path / "q.jsonl", [row])
    summary = hopscope.evaluate(data, out=tmp_path / "run", program="apcot", config=config)
    (result,) = read_jsonl(tmp_path / "run/predictions.jsonl")
    assert summary["accuracy"] == 100
    assert summary["usage"]["calls"] == 3
    assert "cat" in result["path"][0].lower()
    assert result["logprob"] <= 0


def test_ktprompt_writes_a_triplet(native_engine):
    assert hopscope.KtPrompt()(question="What is the man holding?", answer="kite").path == [("man", "holding", "kite")]


@pytest.mark.parametrize(("question", "expected"), [("Is there a cat?", "yes"), ("Is there a bus?", "no")])
def test_log_probabilities_favor_the_correct_option(config, photos, question, expected):
    result = hopscope.ask(photos / "cat.jpg", question, "best", config)
    assert result.answer == expected
    assert result.logprob > math.log(0.55)


def test_probabilities_agree_with_the_local_engine(native_engine, config, photos):
    if config.vlm.backend == "local" or config.vlm.model != SMALL_VLM:
        pytest.skip("it needs a server with the local engine's model")

    def compute_scores(scored_config):
        return [grounding.score for grounding in hopscope.ground(photos / "cat.jpg", ["cat", "bus"], scored_config)]

    tolerance = 0.002 if config.vlm.is_managed_server else 0.1  # other servers resize and quantize in their own ways
    assert compute_scores(config) == pytest.approx(compute_scores(load_small_config()), abs=tolerance)


def sample_story(engine, seed, **options):
    return engine.generate(GenerationRequest(STORY_TURNS, max_tokens=6, temperature=1.5, seed=seed, **options)).text


def test_seed_reproduces_a_sample(native_engine):
    assert sample_story(native_engine, 1) == sample_story(native_engine, 1)


def test_other_seeds_give_other_samples(native_engine):
    assert len({sample_story(native_engine, seed) for seed in range(3)}) > 1


def test_top_k_of_one_is_greedy(native_engine):
    greedy_text = native_engine.generate(GenerationRequest(STORY_TURNS, max_tokens=6)).text
    assert sample_story(native_engine, 1, top_k=1) == greedy_text


def test_each_of_several_images_is_seen(native_engine, cat, photos):
    question = "What is in this image? Answer with one word."
    coffee = LazyImage.from_path(photos / "coffee.jpg")
    turns = (("user", (cat, question)), ("assistant", ("Cat.",)), ("user", (coffee, question)))
    single_image_count = native_engine.generate(GenerationRequest(turns[:1], max_tokens=1)).prompt_tokens
    completion = native_engine.generate(GenerationRequest(turns, max_tokens=6))
    assert re.search("coffee|cup|espresso", completion.text.lower())
    assert completion.prompt_tokens > 1.5 * single_image_count


def test_managed_server_gets_the_local_engines_tokens(config, cat):
    if not config.vlm.is_managed_server:
        pytest.skip("only a server that hopscope starts is given the image size")
    request = GenerationRequest((("user", (cat, "Describe it.")),), max_tokens=8)
    served, local = (
        hopscope.language_model(item.vlm).engine.generate(request) for item in (config, load_small_config())
    )
    assert served.prompt_tokens == local.prompt_tokens
    assert served.text.strip() == local.text.strip()


@pytest.mark.parametrize("effort", ["none", "low"])
def test_constraint_applies_to_the_answer_at_any_reasoning_effort(native_engine, effort):
    turns = (("user", ("Is snow white? Answer yes or no.",)),)
    completion = native_engine.generate(GenerationRequest(turns, regex=" ?(?:Yes|No)", reasoning_effort=effort))
    assert completion.error is None
    assert completion.text.strip() in ("Yes", "No")


def test_token_limit_is_reported_as_truncation(native_engine):
    completion = native_engine.generate(GenerationRequest(STORY_TURNS, regex=r"[a-z]{200}", max_tokens=2))
    assert completion.truncated


def test_prompt_beyond_the_context_is_an_error_for_that_request_only(native_engine):
    with pytest.raises(hopscope.HopscopeError, match=r"(?i)context|tokens"):
        native_engine.generate(GenerationRequest((("user", ("1 " * 300_000,)),)))
    assert native_engine.generate(GenerationRequest(STORY_TURNS, max_tokens=2)).error is None
