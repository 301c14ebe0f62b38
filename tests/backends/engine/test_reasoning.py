"""Reasoning models on the local engine: a real small model under each kind of reasoning chat template."""

import dspy
import pytest
from engines import (
    build_request,
    create_engine,
    generate_concurrently,
    generate_reference_ids,
    link_model,
    resolve_checkpoint,
)
from support import SMALL_LLM
from tiny_models import CHAT_TEMPLATE, QWEN_CHAT_TEMPLATE, save_tiny_model

import hopscope
from hopscope.backends.engine.model_loader import load_prompt_processor
from hopscope.backends.engine.reasoning import REASONING_TOKEN_BUDGETS

pytestmark = pytest.mark.slow
TOKEN_BUDGET = 20
QUESTION = "What color is grass?"
REGEX = " ?(green|purple)"
CONVERSATION = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{{ '' }}OPENING{% endif %}"
)
EMPTY_BLOCK = "{{ '<think>\\n\\n</think>\\n\\n' }}"
# The small model was not trained to reason. These examples in its template make it generate both tags itself.
EXAMPLES = "".join(
    f"<|im_start|>user\nWhat color is {subject}?<|im_end|>\n<|im_start|>assistant\n"
    f"<think>\nI recall that {subject} is {color}.\n</think>\n\n{color}<|im_end|>\n"
    for subject, color in [("snow", "white"), ("coal", "black"), ("blood", "red")]
)
TEMPLATES = {
    "opens the block": CONVERSATION.replace("OPENING", "{{ '<think>\\n' }}"),
    "switch": CONVERSATION.replace("OPENING", "{% if enable_thinking is false %}" + EMPTY_BLOCK + "{% endif %}"),
    "switch, off by default": CONVERSATION.replace(
        "OPENING", "{% if enable_thinking is true %}{{ '<think>\\n' }}{% else %}" + EMPTY_BLOCK + "{% endif %}"
    ),
    "model writes the tag": EXAMPLES + CONVERSATION.replace("OPENING", ""),
    "mentions the tag": "{# </think> #}" + CONVERSATION.replace("OPENING", ""),
}


@pytest.fixture(autouse=True)
def small_token_budgets(monkeypatch):
    for effort in (None, "low"):
        monkeypatch.setitem(REASONING_TOKEN_BUDGETS, effort, TOKEN_BUDGET)


@pytest.fixture(scope="module")
def get_engine(tmp_path_factory):
    """A function from a key of `TEMPLATES` to an engine. Only the latest engine stays loaded."""
    source = resolve_checkpoint(SMALL_LLM).path
    engines = {}

    def get_template_engine(name):
        for other_name, engine in engines.items():
            if other_name != name:
                engine.unload()
        if name not in engines:
            directory = link_model(source, tmp_path_factory.mktemp("model"), TEMPLATES[name])
            engines[name] = create_engine(resolve_checkpoint(directory))
        return engines[name]

    return get_template_engine


class TestTemplateOpensTheBlock:
    def test_reasoning_is_unconstrained_and_closed_at_the_budget(self, get_engine):
        engine = get_engine("opens the block")
        prompt = "Explain in detail why grass has its color."
        [expected_ids] = generate_reference_ids(engine.checkpoint, [build_request(prompt, max_tokens=TOKEN_BUDGET)])
        completion = engine.generate_cached(build_request(prompt, regex=REGEX, max_tokens=4))
        assert completion.reasoning == engine.decoder.processor.tokenizer.decode(expected_ids).strip()
        assert completion.text.strip() == "green"
        assert completion.truncated
        assert completion.completion_tokens == TOKEN_BUDGET + len(completion.tokens)

    def test_effort_none_skips_the_reasoning(self, get_engine):
        request = build_request(QUESTION, regex=REGEX, reasoning_effort="none")
        completion = get_engine("opens the block").generate_cached(request)
        assert completion.reasoning is None
        assert completion.completion_tokens == len(completion.tokens)

    def test_fields_of_one_call_share_the_reasoning(self, get_engine):
        engine = get_engine("opens the block")
        first = engine.generate_cached(build_request("Is snow hot?", prefill="Color:", regex=REGEX))
        second = engine.generate_cached(build_request("Is snow hot?", prefill="Color: green\nShade:", regex=REGEX))
        assert first.reasoning
        assert second.reasoning == first.reasoning
        assert second.completion_tokens == len(second.tokens)


class TestTemplateHasASwitch:
    def test_requested_effort_opens_the_block(self, get_engine):
        completion = get_engine("switch").generate_cached(build_request(QUESTION, regex=REGEX, reasoning_effort="low"))
        assert completion.reasoning
        assert completion.text.strip() == "green"

    def test_effort_none_switches_reasoning_off(self, get_engine):
        completion = get_engine("switch").generate_cached(build_request(QUESTION, regex=REGEX, reasoning_effort="none"))
        assert completion.reasoning is None

    @pytest.mark.parametrize(("effort", "has_reasoning"), [(None, False), ("low", True)])
    def test_unset_effort_follows_the_templates_default(self, get_engine, effort, has_reasoning):
        request = build_request(QUESTION, regex=REGEX, reasoning_effort=effort)
        assert bool(get_engine("switch, off by default").generate_cached(request).reasoning) == has_reasoning


class TestModelWritesTheTag:
    def test_reasoning_ends_at_the_models_end_tag(self, get_engine):
        completion = get_engine("model writes the tag").generate_cached(build_request(QUESTION, regex=REGEX))
        assert completion.reasoning == "I recall that grass is green."
        assert completion.text.strip() == "green"
        assert not completion.truncated

    def test_prefill_follows_the_reasoning(self, get_engine):
        request = build_request(QUESTION, prefill="The color of grass is", regex=" [a-z]+", max_tokens=1)
        completion = get_engine("model writes the tag").generate_cached(request)
        assert completion.reasoning == "I recall that grass is green."
        assert completion.text == " green"

    def test_effort_none_closes_the_block_at_once(self, get_engine):
        request = build_request(QUESTION, reasoning_effort="none")
        completion = get_engine("model writes the tag").generate_cached(request)
        assert completion.reasoning is None
        assert "<think>" not in completion.text

    def test_run_keeps_the_reasoning(self, get_engine):
        directory = get_engine("model writes the tag").checkpoint.path
        config = hopscope.load_config(None, [f"vlm.model={directory}", "vlm.dtype=float32", "vlm.reasoning_effort=low"])
        [call] = hopscope.prompts(None, QUESTION, dspy.Predict("question -> answer"), config)
        assert "grass" in call["reasoning"]

    def test_model_that_opens_no_block_answers_directly(self, get_engine):
        engine = get_engine("mentions the tag")
        request = build_request(QUESTION)
        completion = engine.generate_cached(request)
        assert completion.reasoning is None
        assert [[token.id for token in completion.tokens]] == generate_reference_ids(engine.checkpoint, [request])


@pytest.mark.parametrize(("architecture", "template"), [("llava", CHAT_TEMPLATE), ("qwen3_5", QWEN_CHAT_TEMPLATE)])
def test_both_decoders_reason_about_an_image_and_answer_after_it(architecture, template, tmp_path, images):
    source = save_tiny_model(architecture, tmp_path / "source")
    directory = link_model(source, tmp_path / "thinking", template.replace("assistant:", "assistant:<think>"))
    checkpoint = resolve_checkpoint(directory)
    engine = create_engine(checkpoint)
    completion = engine.generate_cached(build_request(images[0], "Hi"))
    [reasoning_ids] = generate_reference_ids(checkpoint, [build_request(images[0], "Hi", max_tokens=TOKEN_BUDGET)])
    reasoning = engine.decoder.processor.tokenizer.decode(reasoning_ids, skip_special_tokens=True)
    assert completion.reasoning == reasoning.strip()

    closed_block = "{% raw %}<think>" + reasoning.rstrip() + "\n</think>\n\n{% endraw %}"
    closed = link_model(source, tmp_path / "closed", template.replace("assistant:", "assistant:" + closed_block))
    expected_ids = generate_reference_ids(resolve_checkpoint(closed), [build_request(images[0], "Hi")])
    assert [[token.id for token in completion.tokens]] == expected_ids


def test_reasoning_stops_in_time_for_the_answer_to_fit_the_context(tmp_path):
    source = save_tiny_model("gpt2", tmp_path / "source")
    engine = create_engine(resolve_checkpoint(link_model(source, tmp_path / "model", TEMPLATES["opens the block"])))
    completion = engine.generate_cached(build_request("word " * 850, regex=REGEX, reasoning_effort="high"))
    assert completion.truncated
    assert completion.prompt_tokens + completion.completion_tokens <= 1024


def test_second_pass_finds_its_prompt_in_the_radix_cache(tmp_path):
    source = save_tiny_model("qwen3", tmp_path / "source")
    directory = link_model(source, tmp_path / "model", TEMPLATES["mentions the tag"])
    engine = create_engine(resolve_checkpoint(directory), memory_mb=8, step_tokens=256)
    requests = [build_request(f"{index} " + "word " * 200, max_tokens=2) for index in range(60)]
    prompt_token_count = sum(completion.prompt_tokens for completion in generate_concurrently(engine, requests))
    assert prompt_token_count > 4 * engine.decoder.model_runner.kv_pool.capacity
    assert engine.decoder.computed_token_count < 1.2 * prompt_token_count


def test_fine_tuned_model_defaults_to_no_reasoning_as_in_training(tmp_path):
    source = save_tiny_model("qwen3", tmp_path / "source")
    directory = link_model(source, tmp_path / "base", TEMPLATES["opens the block"])
    load_prompt_processor(resolve_checkpoint(directory)).save(source)
    assert create_engine(resolve_checkpoint(source)).generate_cached(build_request("Hi")).reasoning is None
