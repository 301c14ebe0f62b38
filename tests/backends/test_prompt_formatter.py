"""Tests of the chat messages built from signatures, demos and inputs."""

from collections import deque
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import dspy
import numpy as np
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import hopscope
from hopscope import ConstrainedAdapter, ImageFile
from hopscope.core.prompt import LETTER_INSTRUCTION, SHORT_ANSWER_INSTRUCTION, TaskPrompt, TaskQuestion
from hopscope.errors import ImageError
from hopscope.signatures.answering import Answer, AnswerFromRationale, AnswerWithTaskPrompt


class ScannedSheet(pydantic.BaseModel):
    scan: dspy.Image


class PydanticContainer(pydantic.BaseModel):
    content: Any


@dataclass(slots=True)
class SlotsContainer:
    content: Any


CONTAINER_BUILDERS = [
    lambda value: [value],
    lambda value: (1, value),
    lambda value: deque([value]),
    lambda value: {"front": value},
    lambda value: dspy.Example(page=value),
    lambda value: SimpleNamespace(page=value),
    lambda value: PydanticContainer(content=value),
    SlotsContainer,
]
FIELD_TYPES = [
    str,
    Any,
    list,
    dict,
    dict[str, dspy.Image],
    list[ScannedSheet],
    dspy.Image | None,
    tuple[dspy.Image, ...],
]
IMAGE_LOADERS = {
    "file": ImageFile,
    "embedded": lambda file: dspy.Image.from_path(str(file)),
    "pillow": Image.open,
    "inside text": lambda file: f"See {dspy.Image.from_path(str(file))}.",
}
IMAGE_FIELDS = st.tuples(
    st.sampled_from(FIELD_TYPES),
    st.lists(st.sampled_from(CONTAINER_BUILDERS), max_size=3),
    st.sampled_from(list(IMAGE_LOADERS)),
)


@pytest.fixture(scope="module")
def pixel_file(tmp_path_factory):
    file = tmp_path_factory.mktemp("pixel") / "pixel.png"
    Image.new("RGB", (4, 4), "red").save(file)
    return file


@pytest.fixture
def images(photos):
    return [ImageFile(photos / f"{name}.jpg") for name in ("cat", "coffee", "woman")]


def format_part(part):
    if part.type == "text":
        return part.text
    return f"<IMG {Path(part.url).stem}>" if part.url else "<IMG>"


def format_turns(signature, inputs, demos=()):
    """Return the text of each turn, with `<IMG name>` for an image file and `<IMG>` for an embedded image."""
    prompt = ConstrainedAdapter().format(signature, list(demos), inputs)
    return ["".join(map(format_part, message.parts)) for message in prompt.messages]


def test_default_prompt_is_lmms_evals(images):
    turns = format_turns(Answer, {"image": images[0], "question": "Who?"})
    assert turns == ["<IMG cat>Who?\nAnswer the question using a single word or phrase."]


def test_text_prompt_states_the_instruction_once():
    signature = dspy.Signature("word -> opposite", "Give the opposite.")
    turns = format_turns(signature, {"word": "up"}, [{"word": "hot", "opposite": "cold"}])
    assert turns == ["Give the opposite.\nhot", "cold", "up"]


def test_choices_are_lettered_and_the_default_instruction_asks_for_the_letter(images):
    turns = format_turns(Answer, {"image": images[0], "question": "Who?", "choices": ["a cat", "Tom, Jr."]})
    assert turns == [
        "<IMG cat>Who?\nA. a cat\nB. Tom, Jr.\nAnswer with the option's letter from the given choices directly."
    ]


def test_labels_continue_past_26_choices():
    (turn,) = format_turns(Answer, {"question": "Which?", "choices": [f"class {index}" for index in range(28)]})
    assert "\nZ. class 25\nAA. class 26\nAB. class 27\n" in turn


def test_each_demo_answers_in_the_format_that_its_turn_asks_for():
    demos = [
        {"question": "First?", "choices": ["B", "A"], "answer": "B"},
        {"question": "Second?", "answer": "cat"},
    ]
    assert format_turns(Answer, {"question": "Third?", "choices": ["x", "y"]}, demos) == [
        f"First?\nA. B\nB. A\n{LETTER_INSTRUCTION}",
        "A",
        f"Second?\n{SHORT_ANSWER_INSTRUCTION}",
        "cat",
        f"Third?\nA. x\nB. y\n{LETTER_INSTRUCTION}",
    ]


def test_images_are_sent_at_their_placeholders(images):
    inputs = {"image": images, "question": "Which is like <image 3>?", "choices": ["<image 2>", "none"]}
    assert format_turns(Answer, inputs) == [
        f"<IMG cat>Which is like<IMG woman>?\nA.<IMG coffee>B. none\n{LETTER_INSTRUCTION}"
    ]


def test_demo_placeholders_refer_to_the_demos_images(images):
    demo = {"image": images[:2], "question": "<image 2> or <image 1>?", "answer": "neither"}
    turns = format_turns(Answer, {"image": images[2], "question": "Who?"}, [demo])
    assert turns[0] == f"<IMG coffee>or<IMG cat>?\n{SHORT_ANSWER_INSTRUCTION}"


def test_repeated_placeholder_sends_its_image_once(images):
    (turn,) = format_turns(Answer, {"image": images[0], "question": "See <image 1>. Who is in <image 1>?"})
    assert turn.startswith("See<IMG cat>. Who is in image 1?")


@pytest.mark.parametrize(("image_count", "number"), [(0, 1), (1, 2), (2, 0)])
def test_placeholder_without_an_image_is_an_error(images, image_count, number):
    with pytest.raises(hopscope.InputError, match=f"<image {number}>, but the number of images is {image_count}"):
        format_turns(Answer, {"image": images[:image_count], "question": "Who?", "choices": [f"<image {number}>"]})


def test_placeholder_in_model_output_stays_text(images):
    inputs = {"image": images[0], "rationale": ["<image 1> is not <image 5>."], "question": "Who is <image 1>?"}
    (turn,) = format_turns(AnswerFromRationale, inputs)
    assert turn.startswith("Rationale: <image 1> is not <image 5>.\nWho is<IMG cat>?")


def test_text_signature_may_quote_a_placeholder():
    (turn,) = format_turns(dspy.Signature("question -> answer"), {"question": "Who is <image 1>?"})
    assert turn == "Who is <image 1>?"


@pytest.mark.parametrize(
    "prompt",
    [
        TaskPrompt("Hint: pets\nWho?", "Be brief.", separator=" "),
        TaskPrompt(" Who?\n", None, answer_format="free"),
        TaskPrompt("", "Answer the question in the image."),
    ],
)
def test_task_prompt_is_sent_exactly(images, prompt):
    turns = format_turns(AnswerWithTaskPrompt, {"image": images[0], "question": TaskQuestion("Who?", prompt)})
    assert turns == [f"<IMG cat>{prompt.render()}"]


def test_edited_instruction_replaces_only_the_tasks_instruction():
    question = TaskQuestion("Who?", TaskPrompt("Q: Who?", "Be brief.", separator="\n\n"))
    turns = format_turns(AnswerWithTaskPrompt.with_instructions("Name it."), {"question": question})
    assert turns == ["Q: Who?\n\nName it."]


def test_other_signatures_ignore_the_task_prompt():
    question = TaskQuestion("Who?", TaskPrompt("Q: Who?", "Be brief."))
    assert format_turns(Answer, {"question": question}) == [f"Who?\n{SHORT_ANSWER_INSTRUCTION}"]


def test_task_prompt_is_ignored_if_the_choices_were_shuffled():
    prompt = TaskPrompt("Who?\n(A) x\n(B) y", "Give the letter.", answer_format="letter")
    inputs = {"question": TaskQuestion("Who?", prompt, ("x", "y")), "choices": ["y", "x"]}
    assert format_turns(AnswerWithTaskPrompt, inputs) == [f"Who?\nA. y\nB. x\n{LETTER_INSTRUCTION}"]


def test_demos_follow_the_tasks_instruction_and_format():
    prompt = TaskPrompt("Who?\nA. x\nB. y", "Give the letter.", separator="\n\n", answer_format="letter")
    inputs = {"question": TaskQuestion("Who?", prompt, ("x", "y")), "choices": ["x", "y"]}
    demo = {"question": "What?", "choices": ["tea", "milk"], "answer": "milk"}
    turns = format_turns(AnswerWithTaskPrompt, inputs, [demo])
    assert turns == ["What?\nA. tea\nB. milk\n\nGive the letter.", "B", prompt.render()]


def test_image_data_never_becomes_text(photos):
    embedded = dspy.Image.from_path(str(photos / "cat.jpg"))
    (turn,) = format_turns(dspy.Signature("notes -> gist"), {"notes": f"See {embedded} {embedded.url}"})
    assert turn.startswith("<IMG>See [image] [image]\n")
    assert f"{ImageFile(photos / 'cat.jpg')}" == "[image cat.jpg]"


def test_saved_demo_cannot_reference_a_file(photos):
    part = f'{{"type": "image", "media_type": "image/png", "url": "{(photos / "cat.jpg").as_uri()}"}}'
    marker = f"<<CUSTOM-TYPE-START-IDENTIFIER>>[{part}]<<CUSTOM-TYPE-END-IDENTIFIER>>"
    with pytest.raises(ImageError, match="not embedded"):
        format_turns(Answer, {"question": "q"}, [{"image": marker, "question": "q", "answer": "a"}])


@given(st.lists(IMAGE_FIELDS, min_size=1, max_size=3))
def test_image_in_any_input_reaches_the_model(pixel_file, fields):
    signature = dspy.Signature("question -> answer")
    inputs = {"question": "Who?"}
    for index, (field_type, builders, loader_name) in enumerate(fields):
        signature = signature.prepend(f"page_{index}", dspy.InputField(), field_type)
        image = IMAGE_LOADERS[loader_name](pixel_file)
        inputs[f"page_{index}"] = reduce(lambda value, build: build(value), builders, image)
    (turn,) = format_turns(signature, inputs)
    assert turn.count("<IMG") == len(fields)
    assert "base64" not in turn
    assert len(turn) < 400


def test_image_in_a_history_reaches_the_model(pixel_file):
    signature = dspy.Signature("question -> answer").prepend("history", dspy.InputField(), dspy.History | None)
    history = dspy.History(messages=[{"question": ImageFile(pixel_file), "answer": "a"}])
    assert format_turns(signature, {"history": history, "question": "Who?"})[0].startswith("<IMG pixel>")


def test_image_that_cannot_be_sent_is_an_error(pixel_file):
    for value in (iter([ImageFile(pixel_file)]), np.zeros((4, 4, 3))):
        with pytest.raises(hopscope.InputError, match="an input is an"):
            format_turns(dspy.Signature("page -> answer"), {"page": value})


def test_saved_demo_keeps_the_images_of_any_input(pixel_file, tmp_path):
    signature = "pages: dict, scan, question -> answer"
    original = dspy.Predict(signature)
    image = ImageFile(pixel_file)
    original.demos = [{"pages": {"front": image}, "scan": image, "question": "Who?", "answer": "me"}]
    hopscope.save_program(original, tmp_path / "program.json")
    loaded = hopscope.load_program(dspy.Predict(signature), tmp_path / "program.json")

    def list_parts(program):
        messages = ConstrainedAdapter().format(program.signature, program.demos, {"question": "Why?"}).messages
        return [getattr(part, "text", "<IMG>") for message in messages for part in message.parts]

    assert list_parts(loaded) == list_parts(original)
    assert list_parts(loaded).count("<IMG>") == 2


@pytest.mark.parametrize("input_names", ["image, query", "query", "notes, query", "image, style, query"])
def test_demo_of_the_same_question_is_not_shown(images, input_names):
    signature = dspy.Signature(f"{input_names} -> answer")

    def build_inputs(query, notes):
        values = {"image": images[0], "query": query, "notes": notes, "style": notes}
        return {name: values[name] for name in signature.input_fields}

    demos = [
        build_inputs("Who is it?", "a") | {"answer": "Tom"},
        build_inputs("Where is it?", "b") | {"answer": "home"},
        {"query": "Who is it?", "answer": "Tom"},
    ]
    assert format_turns(signature, build_inputs("who is  it?", "c"), demos)[1::2] == ["home"]
