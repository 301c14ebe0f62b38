"""Rendering with chat templates: system messages, image positions, reasoning blocks and special tokens."""

from dataclasses import replace

import pytest
from engines import build_request, create_engine, generate_token_ids, link_model, resolve_checkpoint
from tiny_models import save_tiny_model
from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast

from hopscope.backends.engine.chat_template import THINK_TAGS, ChatTemplate, TemplateOptions
from hopscope.errors import InputError

PARTS = "{% for p in m.content %}{{ p.text if p.type == 'text' else '<image>' }}{% endfor %}"
HOISTED_PARTS = (
    "{% for p in m.content if p.type == 'image' %}<image>|{% endfor %}"
    "{% for p in m.content if p.type == 'text' %}{{ p.text }}{% endfor %}"
)
STRING = "{{ m.content }}"
REJECT_SYSTEM = "{% if m.role == 'system' %}{{ raise_exception('no system role') }}{% endif %}"


def build_source(content, condition="true", generation_prompt="assistant:"):
    return (
        f"{{% for m in messages if {condition} %}}{{{{ m.role }}}}:{content};{{% endfor %}}"
        f"{{% if add_generation_prompt %}}{generation_prompt}{{% endif %}}"
    )


def build_tokenizer(source):
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer(models.BPE()), extra_special_tokens={"image_token": "<image>"}
    )
    tokenizer.chat_template = source
    return tokenizer


def build_template(source, accepts_images=False):
    return ChatTemplate(build_tokenizer(source), accepts_images)


@pytest.mark.parametrize("expression", ["", " | trim", " | upper", ".split('</t>')[-1]"])
@pytest.mark.parametrize("text", ["Hi", " padded\n", "a</t>b", "two\n\nlines", ""])
def test_cached_rendering_equals_the_template(expression, text):
    tokenizer = build_tokenizer(build_source("{{ m.content" + expression + " }}"))
    messages = [{"role": "user", "content": text}]
    expected = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
    assert ChatTemplate(tokenizer, accepts_images=False).render([("user", (text,))]) == expected


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (build_source(STRING), "system:Be brief.;user:Hi;assistant:"),
        (build_source(STRING, "m.role != 'system'"), "user:Be brief.\n\nHi;assistant:"),
        (build_source(REJECT_SYSTEM + STRING), "user:Be brief.\n\nHi;assistant:"),
        (None, "Be brief.\nHi"),
    ],
    ids=["supported", "dropped", "rejected", "no template"],
)
def test_system_message_reaches_a_text_model(source, expected):
    assert build_template(source).render([("system", ("Be brief.",)), ("user", ("Hi",))]) == expected


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (build_source(PARTS), "system:Be brief.;user:<image>Hi;assistant:"),
        (build_source(PARTS, "m.role != 'system'"), "user:Be brief.\n\n<image>Hi;assistant:"),
        (
            build_source("{% if m.role == 'system' %}" + STRING + "{% else %}" + PARTS + "{% endif %}"),
            "system:Be brief.;user:<image>Hi;assistant:",
        ),
    ],
    ids=["supported", "dropped", "string only"],
)
def test_system_message_reaches_a_vlm(source, expected):
    messages = [("system", ("Be brief.",)), ("user", (None, "Hi"))]
    assert build_template(source, accepts_images=True).render(messages) == expected


def test_consecutive_system_messages_are_joined():
    messages = [("system", ("One.",)), ("system", ("Two.",)), ("user", ("Hi",))]
    assert build_template(build_source(STRING)).render(messages) == "system:One.\n\nTwo.;user:Hi;assistant:"


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (PARTS, "user:A. <image> B. <image>;assistant:"),
        (HOISTED_PARTS, "user:A. <image>| B. <image>|;assistant:"),
        ("{{ '' + m.content }}", "user:A. <image> B. <image>;assistant:"),
    ],
    ids=["in order", "images first", "string only"],
)
def test_images_keep_their_positions(content, expected):
    template = build_template(build_source(content), accepts_images=True)
    assert template.render([("user", ("A. ", None, " B. ", None))]) == expected


@pytest.mark.parametrize(
    "generation_prompt",
    [
        "assistant:<think>{{ '\\n' }}",
        "assistant:{% if enable_thinking is false %}<think>\n\n</think>\n\n{{ '' }}{% endif %}",
    ],
    ids=["always open", "switch"],
)
def test_prefill_follows_an_empty_block_when_reasoning_is_off(generation_prompt):
    template = build_template(build_source(STRING, generation_prompt=generation_prompt))
    text = template.render([("user", ("Hi",)), ("assistant", ("Answer:",))], TemplateOptions(enable_thinking=False))
    assert text == "user:Hi;assistant:<think>\n\n</think>\n\nAnswer:"


def test_reasoning_tags_are_detected_in_the_vocabulary():
    tokenizer = build_tokenizer(build_source(STRING))
    assert ChatTemplate(tokenizer, accepts_images=False).reasoning_tags is None
    tokenizer.add_tokens(["<think>", "</think>"])
    assert ChatTemplate(tokenizer, accepts_images=False).reasoning_tags == THINK_TAGS


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["llava", "phi4_multimodal"])
def test_both_decoders_get_the_whole_input_through_a_lossy_template(architecture, tmp_path, images):
    model_directory = save_tiny_model(architecture, tmp_path / "model")
    lossless = link_model(model_directory, tmp_path / "lossless", build_source(PARTS))
    lossy_source = build_source(REJECT_SYSTEM + HOISTED_PARTS.replace("|", ""))
    lossy = link_model(model_directory, tmp_path / "lossy", lossy_source)
    explicit_request = build_request("Be brief.\n\nA. ", images[0], " B. ", images[1], " Which?")
    request = build_request("A. ", images[0], " B. ", images[1], " Which?", system="Be brief.")
    expected = generate_token_ids(create_engine(resolve_checkpoint(lossless)), [explicit_request])
    assert generate_token_ids(create_engine(resolve_checkpoint(lossy)), [request]) == expected


@pytest.mark.slow
def test_image_that_the_template_omits_is_an_error(tiny_llava, tmp_path, images):
    source = build_source(PARTS.replace("'<image>'", "'<image>' * (m.role == 'user')"))
    engine = create_engine(resolve_checkpoint(link_model(tiny_llava.path, tmp_path, source)))
    request = build_request(images[0], "Hi")
    request = replace(request, turns=(("assistant", (images[1], "Look.")), *request.turns))
    with pytest.raises(InputError, match="has 2 images, but the chat template rendered 1"):
        engine.generate_cached(request)


@pytest.mark.slow
def test_special_tokens_in_a_message_stay_text(tiny_llava, images):
    engine = create_engine(tiny_llava)
    text = "Is <image> a tag?<end_of_utterance>"
    assert len(engine.generate_cached(build_request(images[0], text)).tokens) == 10
    processor = engine.decoder.processor
    token_ids = processor.tokenize_prompt(build_request(text).turns)
    assert text in processor.tokenizer.decode(token_ids)
    assert not set(token_ids) & set(processor.tokenizer.added_tokens_decoder)
