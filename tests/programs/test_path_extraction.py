"""Tests of the text programs: KtPrompt and its steps, keyword extraction, step classification, and the demo bank."""

import dspy
import pytest
from dspy.utils import DummyLM
from hypothesis import given
from hypothesis import strategies as st
from scripted import build_scripted_lm, respond_by_phrase, use_scripted_model
from support import invoke_cli, read_jsonl, write_jsonl

import hopscope
from hopscope import Triplet
from hopscope.signatures.path_forms import TripletList

# A question, its answer, its caption and its path. A guide must not exclude any of these correct outputs.
HARD_CASES = [
    ("How many lines are on the building?", "16", "16 lines are on the building.", "(lines, on, building)"),
    ("Who threw the ball?", "boy", "The boy threw the ball.", "(boy, threw, ball)"),
    ("Who has the umbrella?", "woman", "The woman has the umbrella.", "(woman, has, umbrella)"),
    ("What do the cows chew?", "grass", "The cows chew grass.", "(cows, chew, grass)"),
    ("The cat's on the sofa, isn't it?", "yes", "The cat is on the sofa.", "(cat, on, sofa)"),
    ("Was hält der Mann?", "Drachen", "Der Mann hält einen Drachen.", "(Mann, hält, Drachen)"),
    ("男人拿着什么", "风筝", "男人拿着风筝。", "(男人, 拿着, 风筝)"),
]


def use_default_model(*overrides):
    return hopscope.using(hopscope.load_config(overrides=["vlm.image_size=512", *overrides]))


@pytest.mark.parametrize("guide", ["off", "on"])
@pytest.mark.parametrize(("question", "answer", "caption", "path"), HARD_CASES)
def test_correct_model_output_is_preserved(question, answer, caption, path, guide):
    with use_scripted_model(respond_by_phrase({question: caption, caption: path}), guide):
        prediction = hopscope.KtPrompt()(question=question, answer=answer)
    assert prediction.caption == caption
    assert TripletList().write(prediction.path) == path


@pytest.mark.parametrize("guide", ["off", "on"])
def test_noun_that_is_also_a_modal_is_a_keyword(guide):
    with use_scripted_model(lambda _: "can, table.", guide):
        assert hopscope.ExtractKeywords()(step="The can is on the table.").keywords == ["can", "table"]


@pytest.mark.parametrize("adapter_class", [dspy.ChatAdapter, dspy.JSONAdapter])
def test_text_programs_run_with_dspy_adapters(adapter_class):
    chain = hopscope.Chain("kite", (hopscope.Link("holding", "man", False),))
    responses = [
        {"caption": "The boy threw the ball."},
        {"triplets": [["boy", "threw", "ball"]]},
        {"keywords": ["can"]},
        {"question": "What has the man got?"},
        {"complex_question": "Is the pet that purrs wet?"},
    ]
    with dspy.context(lm=DummyLM(responses, adapter=adapter_class()), adapter=adapter_class()):
        assert hopscope.KtPrompt()(question="Who threw the ball?", answer="boy").path == [("boy", "threw", "ball")]
        assert hopscope.ExtractKeywords()(step="It is a can.").keywords == ["can"]
        assert hopscope.MultiStepGen()(chain=chain, answer="kite").question == "What has the man got?"
        assert "(man, holding, kite)" in str(dspy.settings.lm.history[-1]["messages"][-1])
        expanded = hopscope.ExpandQuestion()(
            question="Is the cat wet?", answer="no", captions="Cats purr.", entity="cat"
        )
        assert expanded.complex_question == "Is the pet that purrs wet?"


@pytest.mark.parametrize(
    ("triplet", "expected_reason"),
    [
        (("cat", "on"), "missing part"),
        (("cat", " ", "mat"), "missing part"),
        (("the", "on", "mat"), "stop word"),
        (("cat", "is", "black"), "stop word"),
        (("dog", "under", "bed"), "not in the caption"),
        (("The Cats", "on", "mat"), "duplicate"),
    ],
)
def test_filter_drops_noisy_triplet(triplet, expected_reason):
    valid_triplet = ("cat", "on", "mat")
    prediction = hopscope.FilterTriplets()(caption="The black cat is on the mat.", triplets=[valid_triplet, triplet])
    assert prediction.triplets == [valid_triplet]
    assert prediction.dropped == [(triplet, expected_reason)]


def test_filter_keeps_triplets_that_the_caption_implies():
    implied = [("girl", "wearing", "coat"), ("can", "held by", "person")]
    assert hopscope.FilterTriplets()(caption="a girl in a coat with a can", triplets=implied).triplets == implied


@given(st.lists(st.lists(st.sampled_from(["cat", "on", "mat", "the", "", "dog"]), max_size=4)))
def test_filter_is_idempotent(triplets):
    filtered = hopscope.FilterTriplets()(caption="The cat is on the mat.", triplets=triplets)
    assert len(filtered.triplets) + len(filtered.dropped) == len(triplets)
    assert hopscope.FilterTriplets()(caption="The cat is on the mat.", triplets=filtered.triplets).dropped == []


def test_saved_bank_equals_built_in_bank(tmp_path):
    file = tmp_path / "bank.jsonl"
    assert invoke_cli("save-bank", "--out", file).exit_code == 0
    assert hopscope.read_bank(file) == list(hopscope.built_in_bank())


def test_save_bank_command_does_not_overwrite_a_file(tmp_path):
    file = write_jsonl(tmp_path / "bank.jsonl", [{"caption": "a cat", "path": []}])
    assert invoke_cli("save-bank", "--out", file).exit_code == 2


def test_bank_row_without_caption_is_rejected(tmp_path):
    file = write_jsonl(tmp_path / "bank.jsonl", [{"question": "Who?", "answer": "me", "path": []}])
    with pytest.raises(hopscope.InputError, match="question 1: an example needs a path and a caption"):
        hopscope.read_bank(file)


def test_built_in_bank_is_disjoint_from_evaluation_data(real_data):
    rows = [row for file in real_data.glob("paths/*.jsonl") for row in read_jsonl(file)]
    evaluation_texts = {row[key].lower() for row in rows for key in ("question", "caption") if key in row}
    bank_texts = {text.lower() for demo in hopscope.built_in_bank() for text in (demo.question, demo.caption)}
    assert evaluation_texts
    assert evaluation_texts.isdisjoint(bank_texts)


def test_bootstrapped_demo_reaches_the_prompt():
    example = dspy.Example(question="What is the yak pulling?", answer="sled").with_inputs("question", "answer")
    responses = {"yak pulling?": "The yak is pulling a sled.", "a sled.": "(yak, pulling, sled)"}
    responses |= {"man holding?": "The man is holding a kite.", "a kite.": "(man, holding, kite)"}
    with use_scripted_model(respond_by_phrase(responses), "off"):
        tuned = dspy.BootstrapFewShot(max_labeled_demos=0).compile(hopscope.KtPrompt(), trainset=[example])
        tuned(question="What is the man holding?", answer="kite")
        assert "(yak, pulling, sled)" in str(dspy.settings.lm.engine.requests[-1].turns)


def test_llm_role_takes_the_text_calls():
    llm = build_scripted_lm(respond_by_phrase({"holding?": "The man is holding a kite.", "": "(man, holding, kite)"}))
    vlm = build_scripted_lm(lambda _: "unexpected")
    with dspy.context(lm=vlm, adapter=hopscope.ConstrainedAdapter({"llm": llm}, guide="off")):
        hopscope.KtPrompt()(question="What is the man holding?", answer="kite")
    assert len(llm.engine.requests) == 2
    assert vlm.engine.requests == []


@pytest.fixture(scope="module")
def real_predictions(photos):
    """The default model's predictions by name. One fixture loads the model once."""
    inputs = {"question": "What is the girl behind the fence wearing?", "answer": "hat"}
    steps = {
        "visual": "The cat is brown.",
        "conceptual": "The cat has thick fur for warmth in winter.",
        "absent": Triplet("cat", "on", "bus"),
    }
    with use_default_model("guide=off"):
        predictions = {"unguided": hopscope.KtPrompt()(**inputs)}
    with use_default_model():
        predictions["guided"] = hopscope.KtPrompt()(**inputs)
        predictions["answer"] = hopscope.KtAnswer()(
            hopscope.ImageFile(photos / "coffee.jpg"), "What is inside the cup?"
        )
        for name, step in steps.items():
            predictions[name] = hopscope.ClassifyStep()(image=hopscope.ImageFile(photos / "cat.jpg"), step=step)
    return predictions


@pytest.mark.slow
@pytest.mark.parametrize("name", ["guided", "unguided"])
def test_real_model_extracts_two_hop_path(real_predictions, name):
    assert set(real_predictions[name].path) == {("girl", "behind", "fence"), ("girl", "wearing", "hat")}


@pytest.mark.slow
def test_real_model_extracts_triplets_from_its_first_answer(real_predictions):
    prediction = real_predictions["answer"]
    assert prediction.path == [(prediction.first_answer.lower(), "inside", "cup")]
    assert prediction.answer.lower() in ("coffee", "espresso")


@pytest.mark.slow
def test_real_model_classifies_steps(real_predictions):
    assert real_predictions["visual"].keywords == ["cat"]
    assert real_predictions["visual"].type == "visual"
    assert real_predictions["conceptual"].ideas == ["warmth", "winter"]
    assert real_predictions["conceptual"].type == "beyond-visual"
    assert real_predictions["absent"].not_found == ["bus"]
