"""Tests of the server client against fakes of hosted and reasoning models."""

import math
import time
from typing import Literal

import dspy
import pytest
from providers import (
    AnthropicProvider,
    GeminiProvider,
    OpenAiReasoningProvider,
    ParserlessProvider,
    QwenProvider,
    SglangProvider,
    SmallContextProvider,
)
from servers import build_error
from support import read_jsonl, write_jsonl

import hopscope

PROVIDERS = {
    "gpt-5": (OpenAiReasoningProvider, "backend=openai model=gpt-5"),
    "litellm o3": (OpenAiReasoningProvider, "backend=litellm model=openai/o3"),
    "litellm gpt-5": (OpenAiReasoningProvider, "backend=litellm model=openai/gpt-5 reasoning_effort=low"),
    "litellm claude": (AnthropicProvider, "backend=litellm model=anthropic/claude-sonnet-4-5"),
    "litellm claude reasoning": (
        AnthropicProvider,
        "backend=litellm model=anthropic/claude-sonnet-4-5 reasoning_effort=high",
    ),
    "litellm gemini": (GeminiProvider, "backend=litellm model=gemini/gemini-2.5-pro"),
    "vllm": (QwenProvider, "backend=vllm model=qwen3"),
    "vllm reasoning": (QwenProvider, "backend=vllm model=qwen3 reasoning_effort=medium"),
    "vllm no reasoning": (QwenProvider, "backend=vllm model=qwen3 reasoning_effort=none"),
    "vllm no parser": (ParserlessProvider, "backend=vllm model=qwen3"),
    "ollama": (QwenProvider, "backend=openai model=qwen3"),
    "ollama no reasoning": (QwenProvider, "backend=openai model=qwen3 reasoning_effort=none"),
    "sglang": (SglangProvider, "backend=openai model=qwen3"),
    "small context": (SmallContextProvider, "backend=openai model=qwen3"),
}


def with_providers(*names):
    """Parametrize a test's `provider`. Importing LiteLLM takes seconds, so its cases are slow."""
    cases = [pytest.param(name, marks=[pytest.mark.slow] if "litellm" in name else []) for name in names]
    return pytest.mark.parametrize("provider", cases, indirect=True)


@pytest.fixture
def provider(request):
    provider_class, settings = PROVIDERS[request.param]
    with provider_class() as server:
        url = server.url.removesuffix("/v1") if provider_class is AnthropicProvider else server.url
        server.overrides = [f"vlm.{setting}" for setting in [*settings.split(), f"url={url}", "retries=0"]]
        yield server


def load_provider_config(provider, *overrides):
    return hopscope.load_config(None, [*provider.overrides, *overrides])


def ask_provider(provider, photos, *overrides, question="Who?", program="direct"):
    return hopscope.ask(photos / "cat.jpg", question, program, load_provider_config(provider, *overrides))


@with_providers(*PROVIDERS)
def test_provider_answers_with_default_settings_and_with_sampling(provider, photos):
    for program in ("direct", "apcot"):
        assert ask_provider(provider, photos, program=program).answer == "cat"
    with hopscope.using(load_provider_config(provider)):
        predict = dspy.Predict("question -> answer", temperature=0.7, top_p=0.9, top_k=5, seed=1)
        assert predict(question="Who?").answer == "cat"


@with_providers("vllm", "vllm no reasoning", "ollama", "sglang")
def test_probabilities_come_from_the_answer_token_and_not_the_reasoning(provider, photos):
    (grounding,) = hopscope.ground(photos / "cat.jpg", ["cat"], load_provider_config(provider, "grounder.kind=vlm"))
    assert grounding.score == pytest.approx(0.9, abs=1e-3)
    result = ask_provider(provider, photos, question="Is there a cat?", program="best")
    assert result.answer == "yes"
    assert math.exp(result.logprob) == pytest.approx(0.9, abs=1e-3)


@with_providers("gpt-5", "litellm claude", "litellm gemini")
def test_program_that_needs_logprobs_is_rejected_without_them(provider, photos):
    with pytest.raises(hopscope.InputError, match="needs log-probabilities"):
        ask_provider(provider, photos, question="Is there a cat?", program="best")


@with_providers("ollama", "vllm no parser")
def test_reasoning_that_reaches_the_token_limit_is_an_error(provider, photos):
    with pytest.raises(hopscope.HopscopeError, match="reasoning used all"):
        ask_provider(provider, photos, "vlm.max_tokens=50")


@with_providers("sglang")
def test_declared_capabilities_are_not_probed(provider, photos):
    extra_body = 'vlm.extra_body={"chat_template_kwargs": {"enable_thinking": false}}'
    result = ask_provider(provider, photos, extra_body, "vlm.constraint=json_schema", "vlm.logprobs=false")
    assert result.answer == "cat"
    _, body = provider.requests  # the first is the health check
    assert body["chat_template_kwargs"] == {"enable_thinking": False}
    assert "logprobs" not in body


@with_providers("vllm", "sglang", "vllm no parser", "litellm claude reasoning")
def test_run_stores_the_reasoning(provider, photos, tmp_path):
    data = write_jsonl(tmp_path / "q.jsonl", [{"image": str(photos / "cat.jpg"), "question": "Who?", "answer": "cat"}])
    hopscope.evaluate(data, out=tmp_path / "run", program="direct", config=load_provider_config(provider))
    (row,) = read_jsonl(tmp_path / "run/predictions.jsonl")
    assert row["calls"][0]["reasoning"] == getattr(provider, "REASONING", "Hm.")
    assert row["response"] == "cat"


@with_providers("vllm no parser")
def test_per_call_effort_does_not_constrain_unparsed_reasoning(provider):
    provider.reasons_by_default = False
    with hopscope.using(load_provider_config(provider)):
        assert dspy.Predict("question -> answer", reasoning_effort="low")(question="Who?").answer == "cat"


@with_providers("vllm no parser")
def test_unclosed_reasoning_is_never_the_answer(provider, photos):
    assert ask_provider(provider, photos).answer == "cat"
    provider.text = "Okay, it may be a dog"
    with pytest.raises(hopscope.HopscopeError, match="only reasoning"):
        ask_provider(provider, photos, question="What else?")


@with_providers("vllm no parser")
def test_declared_regex_is_rejected_without_a_reasoning_parser(provider, photos):
    with pytest.raises(hopscope.InputError, match="--reasoning-parser"):
        ask_provider(provider, photos, "vlm.constraint=regex")


@with_providers("vllm no parser")
def test_probe_that_never_finishes_is_rejected(provider, photos):
    provider.text = "Wait, " * 5000
    with pytest.raises(hopscope.InputError, match="may start with reasoning"):
        ask_provider(provider, photos)


@with_providers("gpt-5")
@pytest.mark.parametrize("other_option", ['a 5" nail', "two\nlines"])
def test_option_that_a_strict_schema_rejects_is_sent_without_strict_mode(provider, other_option):
    signature = dspy.Signature(
        {"question": (str, dspy.InputField()), "kind": (Literal["cat", other_option], dspy.OutputField())}
    )
    with hopscope.using(load_provider_config(provider)):
        assert dspy.Predict(signature)(question="Who?").kind == "cat"


@with_providers("litellm gemini")
def test_retry_delay_in_the_body_is_honored(provider, photos):
    ask_provider(provider, photos, "vlm.retries=1")
    details = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "1.2s"}]
    errors = [build_error(429, "Quota exceeded. " * 50, code=429, details=details)]
    respond = provider.respond
    provider.respond = lambda body: errors.pop() if errors else respond(body)
    start_time = time.monotonic()
    ask_provider(provider, photos, "vlm.retries=1", question="What?")
    assert time.monotonic() - start_time >= 1.2
