"""Tests of when `Predictor` applies its guide, what it records and warns about, and which demos it retrieves."""

import asyncio

import dspy
import pytest
from scripted import use_scripted_model

import hopscope
from hopscope import Demonstration, Nearest, Triplet
from hopscope.backends.call_recording import GuideRecord, record_calls

CAPTION = "The cat is on the mat."
PREDICTOR_NAME = "ExtractTriplets.predict"
SMALL_PARAMETER_COUNT = 500_000_000
INVERTED_TRIPLETS = [Triplet("mat", "under", "cat")]


def build_conflicting_demo():
    return dspy.Example(caption="A cup is on a tray.", triplets=[("tray", "under", "cup")])


@pytest.mark.parametrize(
    ("guide", "parameter_count", "expected_relation", "expected_outcome"),
    [
        ("auto", SMALL_PARAMETER_COUNT, "on", "forced"),
        ("auto", 7 * 10**9, "atop", "skipped"),
        ("auto", None, "atop", "skipped"),
        ("on", None, "on", "forced"),
        ("off", SMALL_PARAMETER_COUNT, "atop", "skipped"),
    ],
)
def test_guide_setting_and_model_size_decide_guidance(guide, parameter_count, expected_relation, expected_outcome):
    with use_scripted_model(lambda _: "(cat, atop, mat)", guide, parameter_count), record_calls() as log:
        prediction = hopscope.ExtractTriplets()(caption=CAPTION)
    assert prediction.triplets[0].relation == expected_relation
    assert [record.outcome for record in log.guides] == [expected_outcome]


@pytest.mark.parametrize(
    ("guide", "caption", "expected_reason"),
    [("off", CAPTION, "guide=off"), ("on", "Le chat est sur le tapis.", "the guide has no rule for this input")],
)
def test_skip_reason_is_recorded_without_warning(caplog, guide, caption, expected_reason):
    with use_scripted_model(lambda _: "none", guide), record_calls() as log:
        hopscope.ExtractTriplets()(caption=caption)
    assert log.guides == [GuideRecord(PREDICTOR_NAME, "skipped", expected_reason)]
    assert caplog.messages == []


def test_async_call_records_skip_reason():
    with use_scripted_model(lambda _: "none", "off"), record_calls() as log:
        asyncio.run(hopscope.ExtractTriplets().predict.acall(caption=CAPTION))
    assert [record.reason for record in log.guides] == ["guide=off"]


def test_predictor_without_guide_records_nothing():
    with use_scripted_model(lambda _: "none", "on"), record_calls() as log:
        hopscope.ExtractTriplets(guide=None)(caption=CAPTION)
    assert log.guides == []


def test_fixed_demo_that_disables_guide_is_named_in_each_record_and_one_warning(caplog):
    extractor = hopscope.ExtractTriplets()
    valid_demo = dspy.Example(caption="A pen is on a desk.", triplets=[("pen", "on", "desk")])
    extractor.predict.demos = [valid_demo, build_conflicting_demo()]
    with use_scripted_model(lambda _: "(mat, under, cat)", "on"), record_calls() as log:
        prediction = extractor(caption=CAPTION)
        extractor(caption="The dog is on the rug.")
    expected_reason = "demo 2 (caption='A cup is on a tray.') contradicts the guide"
    assert prediction.triplets == INVERTED_TRIPLETS
    assert log.guides == [GuideRecord(PREDICTOR_NAME, "skipped", expected_reason)] * 2
    (warning,) = caplog.messages
    assert expected_reason in warning


@pytest.mark.parametrize("is_added_later", [False, True])
def test_retrieved_demo_of_same_input_disables_guide(caplog, is_added_later):
    bank = [Demonstration("", "", CAPTION, INVERTED_TRIPLETS)]
    program = hopscope.KtPrompt(None if is_added_later else bank)
    if is_added_later:
        program.add_examples(bank)
    with use_scripted_model(lambda _: "(mat, under, cat)", "on"):
        assert program(caption=CAPTION).path == INVERTED_TRIPLETS
    (warning,) = caplog.messages
    assert f"the retrieved demo of this input (caption={CAPTION!r})" in warning


def test_majority_of_retrieved_demos_disables_guide():
    demo = build_conflicting_demo()
    extractor = hopscope.ExtractTriplets([Demonstration("", "", demo.caption, demo.triplets)])
    with use_scripted_model(lambda _: "(mat, under, cat)", "on"), record_calls() as log:
        extractor(caption=CAPTION)
    expected_reason = "most retrieved demos contradict the guide, such as (caption='A cup is on a tray.')"
    assert log.guides == [GuideRecord(PREDICTOR_NAME, "skipped", expected_reason)]


def test_built_in_demo_that_disables_guide_is_recorded_without_warning(caplog):
    extractor = hopscope.ExtractTriplets()
    pool = Nearest([build_conflicting_demo().toDict()], 1, by=["caption"], is_built_in=True)
    predictor = hopscope.Predictor(extractor.predict.signature, nearest=pool, guide=extractor.predict.guide)
    with use_scripted_model(lambda _: "none", "on"), record_calls() as log:
        predictor(caption=CAPTION)
    assert [record.reason for record in log.guides] == ["the built-in demos for this input contradict the guide"]
    assert caplog.messages == []


def test_edited_demo_changes_the_style_of_generated_questions():
    generator = hopscope.MultiStepGen()
    chain = hopscope.Chain("kite", (hopscope.Link("holding", "man", False),))
    with use_scripted_model(lambda _: "Pray, what holdeth the man?", "on"):
        assert generator(chain=chain, answer="kite").question == "What is the man holding?"
        generator.write.demos[0].question = "Pray, what holdeth the chef?"
        assert generator(chain=chain, answer="kite").question == "Pray, what holdeth the man?"


def test_edit_that_cannot_change_a_forced_completion_gives_one_warning(caplog, tmp_path):
    hopscope.save_program("ktprompt", tmp_path / "program.json")
    extractor = hopscope.load_program(tmp_path / "program.json").find_path.extract
    with use_scripted_model(lambda _: "none", "on"):
        extractor(caption=CAPTION)
        assert caplog.messages == []
        extractor.predict.signature = extractor.predict.signature.with_instructions("Say none.")
        extractor(caption=CAPTION)
        extractor(caption="The dog is on the rug.")
    (warning,) = caplog.messages
    assert "guide=off" in warning


@pytest.mark.parametrize(
    ("query", "expected_text"),
    [("The dog is chasing a ball.", "The cook is holding a pan."), ("女人拿着风筝", "男人拿着风筝")],
)
def test_nearest_prefers_syntax_to_topic_in_any_script(query, expected_text):
    texts = ["The dog is brown.", "The cook is holding a pan.", "A ball is behind the dog.", "男人拿着风筝", "天是蓝的"]
    nearest = Nearest([{"text": text} for text in texts], 2, by=["text"])
    assert nearest.retrieve_demos({"text": query})[-1] == {"text": expected_text}
