"""Tests of the adapter: output types, short and multiple-choice answers, guides and call recording."""

import enum
import math
from typing import Literal

import dspy
import pydantic
import pytest
from dspy.utils.dummies import DummyLM
from hypothesis import given
from hypothesis import strategies as st
from scripted import respond_by_phrase, use_scripted_model

import hopscope
from hopscope import ConstrainedAdapter, ImageFile
from hopscope.backends.automaton import compile_regex
from hopscope.backends.call_recording import record_calls
from hopscope.backends.prompt_formatter import get_formatter
from hopscope.core.prompt import LETTER_INSTRUCTION, TaskPrompt, TaskQuestion
from hopscope.runtime.call_log import summarize_guides
from hopscope.signatures.choices import format_choices, get_option_labels
from hopscope.signatures.forms import SentencesForm, ShortAnswerForm
from hopscope.tasks.choices import extract_selection

SHORT_ANSWERS = ["amazon.com", "report.pdf", "10 a.m.", "No. 5", "$.99", ".5", "U.S.", "St. Louis", "東京。", "wait..."]
SHARED_PREFIX = "The photograph shows " + "a very " * 10 + "ordinary "


class Size(enum.Enum):
    SMALL = "small"
    LARGE = "large"


class Mood(enum.Enum):
    SAD = 1
    GLAD = 2


class SceneObject(pydantic.BaseModel):
    name: str = pydantic.Field(max_length=160)
    count: int = pydantic.Field(ge=1, le=5)
    size: Size | None


class DescribeImage(dspy.Signature):
    """Look at the picture."""

    image: dspy.Image = dspy.InputField()
    summary: str = dspy.OutputField()
    animal: Literal["dog", "cat", "horse"] = dspy.OutputField(desc="What animal is it?")
    furry: bool = dspy.OutputField(desc="Is it furry?")
    eyes: int = dspy.OutputField()
    size: Size = dspy.OutputField()
    confidence: float = dspy.OutputField(ge=0, le=1)
    colors: list[str] = dspy.OutputField(max_length=3)
    things: list[SceneObject] = dspy.OutputField(min_length=1)


def run_direct(response, question="Which?", choices=None, instruction=None):
    """Return the answer of `Direct` on a model that gives `response`, and the request that the model received."""
    program = hopscope.Direct()
    if instruction:
        program.predict.signature = program.predict.signature.with_instructions(instruction)
    with use_scripted_model(lambda message: response):
        answer = program(image=None, question=question, choices=choices).answer
        return answer, dspy.settings.lm.engine.requests[-1]


@pytest.mark.parametrize("expected", SHORT_ANSWERS)
def test_short_answer_keeps_its_periods(expected):
    answer, _ = run_direct(expected)
    assert answer == expected


@pytest.mark.parametrize(("response", "expected"), [("Cat.", "Cat"), ("amazon.com.\n", "amazon.com"), ("3.5.", "3.5")])
def test_short_answer_drops_a_sentence_final_period(response, expected):
    answer, _ = run_direct(response)
    assert answer == expected


@given(st.text(st.characters(exclude_categories=["Cc", "Cs"]), min_size=1).map(str.strip).filter(bool))
def test_short_answer_constraint_allows_any_line(line):
    automaton = compile_regex(ShortAnswerForm().pattern({}))
    assert automaton.match_longest_prefix(f"{line}\nmore") == (f"{line}\n", False)


def test_rationale_is_split_only_at_sentence_boundaries():
    assert SentencesForm().read("Mr. Lee is 1.8 m. He is tall.\n", {}) == ["Mr. Lee is 1.8 m.", "He is tall."]


@given(
    st.lists(st.sampled_from(["A", "B", "c", "A.", "cat", 'a "b"', "x\ny", "", "AA"]), min_size=1, max_size=30),
    st.data(),
)
def test_option_letter_is_returned_as_its_choices_text(choices, data):
    index = data.draw(st.integers(0, len(choices) - 1))
    answer, _ = run_direct(get_option_labels(len(choices))[index], choices=choices)
    assert answer == choices[index]


@pytest.mark.parametrize("response", ["B", "hot dog", "Hot dog."])
def test_edited_instruction_allows_the_letter_or_the_text(response):
    answer, _ = run_direct(response, choices=["hot", "hot dog"], instruction="Pick one.")
    assert answer == "hot dog"


def test_edited_instruction_asks_for_the_letter_if_choices_are_letters():
    answer, request = run_direct("B", choices=["B", "A"], instruction="Pick one.")
    assert answer == "A"
    assert request.turns[-1][1][-1].endswith(
        "Pick one.\nAnswer with the option's letter from the given choices directly."
    )


def test_token_budget_covers_the_longest_choice():
    choices = ["短", "長" * 200]
    _, request = run_direct(choices[1], choices=choices, instruction="Copy the right choice.")
    assert request.max_tokens > len(choices[1].encode())


def test_task_prompt_sets_the_budget_and_keeps_the_final_period():
    answer, request = run_direct("Cat.", TaskQuestion("Who?", TaskPrompt("Who?", "Be brief.", max_tokens=16)))
    assert answer == "Cat."
    assert request.max_tokens == 16


def test_free_format_is_unconstrained():
    response = "Let me see.\n\nThe answer is B."
    question = TaskQuestion("Who?", TaskPrompt("Who?\nA. x\nB. y", None, answer_format="free"), ("x", "y"))
    answer, request = run_direct(response, question, ["x", "y"])
    assert answer == response
    assert request.regex is None


def test_first_token_distribution_names_choices_and_reaches_enclosing_logs():
    with record_calls(first_tokens=True) as outer_log, record_calls() as inner_log:
        run_direct({"A": 0.25, "B": 0.75}, choices=["Tea", "Hot dog"])
    (distribution,) = outer_log.first_token_distributions
    assert distribution.tokens == pytest.approx({"tea": 0.25, "hot dog": 0.75})
    assert inner_log.calls == outer_log.calls


@pytest.mark.parametrize(
    ("guide", "parameter_count", "expected_reason"),
    [
        ("off", 10**8, "guide=off"),
        ("auto", None, "guide=auto, and the model's parameter count is unknown"),
        ("auto", 7 * 10**9, "guide=auto, and the model has more than 2,000,000,000 parameters"),
        ("auto", 10**8, None),
        ("on", None, None),
    ],
)
def test_guide_skip_reason(guide, parameter_count, expected_reason):
    with use_scripted_model(None, guide, parameter_count):
        assert dspy.settings.adapter.get_guide_skip_reason(dspy.settings.lm) == expected_reason


def test_log_records_each_predictors_guide_by_name():
    class EchoGuide:
        def pattern(self, inputs):
            return inputs["question"]

    class GuidedProgram(dspy.Module):
        def __init__(self):
            super().__init__()
            self.choose = hopscope.Predictor("question -> answer", guide=EchoGuide())

        def forward(self):
            return [self.choose(question=pattern) for pattern in ("(?:yes|no)", "yes", "no")]

    with use_scripted_model(lambda message: "yes", guide="on"), record_calls() as log:
        GuidedProgram()()
    assert summarize_guides(log) == {"GuidedProgram.choose": {"narrowed": 1, "forced": 2, "skipped": {}}}


def test_external_lm_is_called_through_json_and_recorded_once():
    lm = DummyLM([{"answer": "cat"}], adapter=dspy.JSONAdapter())
    program = hopscope.Direct()
    with dspy.context(lm=lm, adapter=ConstrainedAdapter()), record_calls() as log:
        assert program(image=dspy.Image("data:image/png;base64,AAAA"), question="What?").answer == "cat"
    assert [call.predictor for call in log.calls] == [program.predict]


def test_agent_receives_its_tools_image_and_no_placeholder_description(photos):
    responses = iter(
        ["Look.", '{"name": "look", "args": {}}', "Done.", '{"name": "submit", "args": {"answer": "cat"}}']
    )

    def look():
        return ImageFile(photos / "cat.jpg")

    def respond(message):
        assert "${" not in message
        return next(responses)

    with use_scripted_model(respond):
        assert dspy.ReAct("question -> answer", tools=[look])(question="Who?").answer == "cat"
        assert [len(request.images) for request in dspy.settings.lm.engine.requests] == [0, 0, 1, 1]


@pytest.mark.parametrize("output_type", [bool, int, str, Literal["dog", "cat"], Size, Mood])
def test_optional_output_is_requested_as_its_base_type(output_type):
    signature = dspy.Signature("question -> answer")
    required = signature.with_updated_fields("answer", output_type)
    optional = signature.with_updated_fields("answer", output_type | None)
    assert get_formatter(optional).forms == get_formatter(required).forms


def test_json_hint_shows_each_tuple_item():
    form = get_formatter(dspy.Signature("text -> pairs: list[tuple[str, int]]")).forms["pairs"]
    assert form.hint({}) == "Answer in JSON, shaped like [[<string>, <integer>], ...]."


def test_numeric_enum_is_written_by_member_name():
    signature = dspy.Signature("question -> answer").with_updated_fields("answer", Mood)
    with use_scripted_model(respond_by_phrase({"one of: sad, glad": "glad"})):
        assert dspy.Predict(signature)(question="How is she?").answer is Mood.GLAD


@pytest.mark.slow
@pytest.mark.parametrize("max_tokens", [1, 8])
def test_every_type_parses_under_any_budget(small_model, photos, max_tokens):
    result = dspy.Predict(DescribeImage, max_tokens=max_tokens)(image=ImageFile(photos / "cat.jpg"))
    assert result.animal == "cat"
    assert [type(result[name]) for name in ("summary", "furry", "eyes", "size")] == [str, bool, int, Size]
    assert 0 <= result.confidence <= 1
    assert len(result.colors) <= 3
    assert 1 <= result.things[0].count <= 5


@pytest.mark.slow
def test_logprob_is_that_of_the_answer(small_model, photos):
    predict = dspy.Predict("image: dspy.Image, question -> answer: bool")
    result = predict(image=dspy.Image.from_path(str(photos / "cat.jpg")), question="Is this a cat?")
    assert result.answer is True
    assert 0.5 < math.exp(result.logprob) < 1


@pytest.mark.slow
@pytest.mark.parametrize("animals", [("cat", "elephant"), ("elephant", "cat")])
def test_real_model_chooses_between_choices_with_a_long_common_prefix(small_model, photos, animals):
    """The constrained answer is the model's unconstrained one, and not the shortest choice."""
    choices = [SHARED_PREFIX + animal for animal in ("ox", *animals)]
    inputs = {"image": ImageFile(photos / "cat.jpg"), "choices": choices}
    prompt = TaskPrompt(
        f"What is shown?\n{format_choices(choices)}", LETTER_INSTRUCTION, max_tokens=6, answer_format="free"
    )
    response = hopscope.Direct()(question=TaskQuestion("What is shown?", prompt, tuple(choices)), **inputs).answer
    (index,) = extract_selection(response, choices, prefer_letter=True).indexes
    assert index > 0
    assert hopscope.Direct()(question="What is shown?", **inputs).answer == choices[index]


@pytest.mark.slow
def test_real_model_receives_the_system_prompt_and_positioned_images(small_config, photos):
    settings = small_config.vlm.model_copy(update={"system_prompt": "Be exact."})
    images = [photos / "cat.jpg"] * 2
    config = small_config.model_copy(update={"vlm": settings})
    (call,) = hopscope.prompts(images, "Is <image 2> like <image 1>?", config=config)
    assert call["messages"][0] == ["system", "Be exact."]
    assert "Be exact." in call["text"]
    assert "Is<image>like<image>?" in call["text"]


@pytest.mark.slow
def test_sampled_candidates_differ_and_are_reproducible(small_model, photos):
    program = dspy.ChainOfThought("image: dspy.Image, question -> answer", max_tokens=6, n=3, temperature=1.0, seed=0)
    first, second = (program(image=ImageFile(photos / "cat.jpg"), question="What is this?") for _ in range(2))
    assert len(set(map(str, first.completions.reasoning))) > 1
    assert first.completions.answer == second.completions.answer


@pytest.mark.slow
def test_dspy_saves_a_program_with_its_lm(small_model, tmp_path):
    program = hopscope.Direct()
    program.set_lm(dspy.settings.lm)
    program.save(tmp_path / "program.json")
    loaded = hopscope.Direct()
    loaded.load(tmp_path / "program.json", allow_unsafe_lm_state=True)
    assert loaded.predict.lm.engine is dspy.settings.lm.engine
