"""Tests for `expand`: article retrieval, bridge entities, descriptions, and the validation of rewrites."""

import json
import math
from types import SimpleNamespace

import dspy
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scripted import build_scripted_config
from support import SMALL_VLM, build_gqa_record, invoke_cli, write_json, write_jsonl

import hopscope
from hopscope.backends.automaton import RegexAutomaton
from hopscope.core.steps import QuestionStep
from hopscope.generation.articles import LocalArticleSource
from hopscope.generation.question_expander import QuestionExpander
from hopscope.generation.text_validation import validate_description, validate_rewrite
from hopscope.heuristics.bridge_entities import find_bridge_entities, has_ambiguous_attachment, substitute_description
from hopscope.heuristics.definitions import extract_definition
from hopscope.heuristics.guides.rewrite import RewriteGuide

SAUCER_ARTICLE = (
    "For the spacecraft, see UFO.\n\nA blue saucer\n\n"
    "A saucer (or underplate), also called a coaster, is a small dish placed under a cup. "
    "It is used for catching drips."
)
ARTICLES = {"Saucer": SAUCER_ARTICLE, "Cat": "The cat is a furry animal that hunts mice.", "Table": "Tables vary."}


def write_articles(directory, text_by_title):
    rows = [{"title": title, "text": text} for title, text in text_by_title.items()]
    return write_jsonl(directory / "articles.jsonl", rows)


@pytest.mark.slow
def test_real_model_rewrites_questions_and_measures_their_hops(small_config, tmp_path):
    saucer_steps = ("select: saucer (1)", "relate: _,on,s (2)", "query: name")
    questions = {
        "1": build_gqa_record("What is on the saucer?", "spoon", "coffee", saucer_steps),
        "2": build_gqa_record("Is the table old?", "yes"),
        "3": build_gqa_record("Is it day?", "yes"),
    }
    data = write_json(tmp_path / "questions.json", questions)
    article_directory = tmp_path / "articles"
    article_directory.mkdir()
    for title, text in ARTICLES.items():
        (article_directory / f"{title}.txt").write_text(text)
    (article_directory / "Truncated.txt").write_bytes("caf\u00e9".encode()[:-1])
    out = tmp_path / "expanded.json"

    model_options = ["--set", f"vlm.model={SMALL_VLM}", "--set", "vlm.image_size=512"]
    result = invoke_cli("expand", data, "--articles", article_directory, "--out", out, "--json", *model_options)

    summary = json.loads(result.stdout)
    assert result.exit_code == 0
    assert summary["skipped"] == {"no entity in it has an article": 1, "an article can't be read": 1}
    assert sum(summary["rejected"].values()) == 1
    (sample,) = hopscope.read_questions(out).examples
    assert sample.question.startswith("What is on the small dish")
    assert [step.answer for step in sample.question_steps] == ["saucer", "spoon"]
    with hopscope.using(small_config):
        original_path = hopscope.KtPrompt()(question="What is on the saucer?", answer="spoon").path
        rewrite_path = hopscope.KtPrompt()(question=sample.question, answer="spoon").path
    assert json.loads(out.read_text())["1"]["hopIncrease"] == len(rewrite_path) - len(original_path)
    assert list(summary["hop_increase"]) == ["1", "all"]


def test_a_run_that_keeps_nothing_exits_with_status_1(tmp_path, monkeypatch):
    build_scripted_config(monkeypatch, lambda _: "yes")
    data = write_json(tmp_path / "questions.json", {"1": build_gqa_record("Is it day?", "yes")})
    options = ["--out", tmp_path / "expanded.json", "--set", "vlm.backend=openai", "--set", "vlm.url=http://127.0.0.1"]
    result = invoke_cli("expand", data, "--articles", write_articles(tmp_path, ARTICLES), *options)
    assert "Wrote 0 questions" in result.stdout
    assert result.exit_code == 1


def test_steps_of_a_gqa_program_follow_the_bridge_step(tmp_path, monkeypatch):
    config, _ = build_scripted_config(monkeypatch, lambda _: "yes")
    rewrite = "What color is the spoon on the small dish?"
    monkeypatch.setattr(hopscope.ExpandQuestion, "forward", lambda *_, **__: dspy.Prediction(complex_question=rewrite))
    monkeypatch.setattr(hopscope.KtPrompt, "forward", lambda *_, **__: dspy.Prediction(path=[]))
    monkeypatch.setattr(hopscope.Checker, "is_fluent", lambda *_: True)
    program = ("select: saucer (1)", "relate: spoon,on,s (2)", "query: color")
    record = build_gqa_record("What color is the spoon on the saucer?", "silver", steps=program)
    data = write_json(tmp_path / "questions.json", {"1": record})
    out = tmp_path / "expanded.json"
    summary = hopscope.expand(data, articles=write_articles(tmp_path, ARTICLES), out=out, config=config)
    (sample,) = hopscope.read_questions(out).examples
    assert [step.answer for step in sample.question_steps] == ["saucer", "spoon", "silver"]
    assert summary["hop_increase"]["all"] == {"n": 1, "increased": 0, "percent": 0}


def expand_with_fakes(directory, sample, entity, articles=ARTICLES, path_lengths=(1, 2), image=None):
    """Expand `sample` with its article's first description. `path_lengths` are the original's and the rewrite's."""

    def rewrite(question, answer, captions, entity):
        phrase = extract_definition(entity, captions).descriptions[0].format_phrase()
        return dspy.Prediction(complex_question=substitute_description(question, entity, phrase))

    def check(image, question):
        if question.startswith("What"):
            return dspy.Prediction(answer=entity)
        return dspy.Prediction(answer="no" if "rodent" in question else "yes")

    def find_path(question, answer):
        path_length = path_lengths[0] if question == sample.question else path_lengths[1]
        return dspy.Prediction(path=[hopscope.Triplet("cup", "on", "table")] * path_length)

    expander = QuestionExpander(
        program=rewrite,
        checker=check,
        fluency_checker=SimpleNamespace(is_fluent=lambda _: True),
        path_finder=find_path,
        articles={sample.id: LocalArticleSource(write_articles(directory, articles)).find_articles([entity])},
        original_steps={sample.id: sample.question_steps},
        seed=0,
        metric="gqa",
    )
    record = expander.expand_row(sample, image)["record"]
    (expanded,) = hopscope.read_questions(write_json(directory / "expanded.json", {sample.id: record})).examples
    return expanded


def build_sample(question="What is on the saucer?", answers=("spoon",), **fields):
    return hopscope.Sample(id="1", image="coffee.jpg", question=question, answers=answers, **fields)


@pytest.mark.parametrize(
    ("gold_hops", "path_lengths", "expected_hops", "expected_increase"),
    [(1, (1, 2), 2, 1), (1, (1, 1), 1, 0), (1, (2, 2), 1, 0), (2, (2, 1), 2, -1), (None, (1, 3), 3, 2)],
)
def test_hops_rise_by_the_measured_increase(tmp_path, gold_hops, path_lengths, expected_hops, expected_increase):
    expanded = expand_with_fakes(tmp_path, build_sample(hops=gold_hops), "saucer", path_lengths=path_lengths)
    assert expanded.hops == expected_hops
    assert int(expanded.metadata["hopIncrease"]) == expected_increase


def test_first_step_resolves_the_description(tmp_path):
    bridge_step, last_step = expand_with_fakes(tmp_path, build_sample(), "saucer").question_steps
    assert bridge_step == QuestionStep(
        "What do you call the small dish placed under a cup?",
        "saucer",
        relation="name",
        type="beyond-visual",
        remaining_question="What is on the saucer?",
    )
    assert (last_step.question, last_step.answer) == ("What is on the saucer?", "spoon")


def test_steps_of_the_original_follow_the_bridge_step(tmp_path):
    steps = (QuestionStep("What is on the saucer?", "spoon"), QuestionStep("What is on the spoon?", "sugar"))
    sample = build_sample("What is on the thing on the saucer?", ("sugar",), question_steps=steps)
    assert expand_with_fakes(tmp_path, sample, "saucer").question_steps[1:] == steps


def test_sense_that_matches_the_image_is_selected(photos, tmp_path):
    senses = {
        "Mouse": "A mouse is a small rodent that lives in fields. It squeaks.",
        "Mouse (computing)": "A mouse is a pointing device used with a computer. It clicks.",
    }
    sample = build_sample("What color is the mouse?", ("gray",))
    expanded = expand_with_fakes(tmp_path, sample, "mouse", senses, image=hopscope.ImageFile(photos / "cat.jpg"))
    assert expanded.question == "What color is the pointing device used with a computer?"


def test_rewrite_keeps_the_answers_hint_and_columns(tmp_path):
    sample = build_sample(answers=("spoon", "teaspoon"), hint="It is breakfast.", metadata={"topic": "food"})
    expanded = expand_with_fakes(tmp_path, sample, "saucer")
    assert expanded.answers == ("spoon", "teaspoon")
    assert expanded.hint == "It is breakfast."
    assert expanded.metadata["topic"] == "food"


@pytest.mark.parametrize(("probability", "reason"), [(0.7, None), (0.3, "its description fits other things as well")])
def test_entity_must_be_the_majority_reading_of_its_description(probability, reason):
    def answer_question(image, question):
        return dspy.Prediction(answer="Saucer.", logprob=math.log(probability))

    assert validate_description("small dish", "saucer", None, answer_question) == reason


def test_description_must_identify_one_object_in_the_image(photos):
    def answer_question(image, question):
        answer_by_first_word = {"What": "Saucer", "Is": "Yes. There is no doubt.", "Would": "No"}
        return dspy.Prediction(answer=answer_by_first_word[question.split()[0]])

    reason = validate_description("small dish", "saucer", hopscope.ImageFile(photos / "coffee.jpg"), answer_question)
    assert reason == "its description fits other things as well"


@pytest.mark.parametrize(
    ("rewrite", "reason"),
    [
        ("What is on the dish under a cup?", "it gives the answer away"),
        ("What is on the saucer for catching drips?", "it still names the entity"),
        ("What is on the bowl from France?", "its description is not from the article"),
        ("What is the dish used for catching drips?", "it drops a part of the question"),
        (
            "What is on the small blue dish also called a coaster used for catching drips?",
            "its description is too long",
        ),
        ("What is on the dish used for catching drips?", None),
        ("What is on the dish that catches spilt drips?", None),
    ],
)
def test_rewrite_is_validated_against_the_question_and_article(rewrite, reason):
    assert validate_rewrite(rewrite, "What is on the saucer?", "cup", "saucer", SAUCER_ARTICLE) == reason


def test_article_is_found_by_plural_or_synonym(tmp_path):
    articles = LocalArticleSource(write_articles(tmp_path, ARTICLES)).find_articles(
        ["cats", "coaster", "cup", "caterer"]
    )
    assert {name: senses[0].title for name, senses in articles.items()} == {"cats": "Cat", "coaster": "Saucer"}


def test_article_keys_are_case_insensitive_and_an_invalid_line_is_reported(tmp_path):
    rows = [{"Title": "Cat", "Text": ARTICLES["Cat"]}, {"title": "Untitled"}]
    source = LocalArticleSource(write_jsonl(tmp_path / "articles.jsonl", rows))
    (error,) = source.read_errors
    assert "line 2" in error
    assert list(source.find_articles(["cat"])) == ["cat"]


@pytest.mark.parametrize(("name", "title"), [("glass", "Glass"), ("glasses", "Glasses")])
def test_exact_title_excludes_an_article_with_the_same_plural(name, title, tmp_path):
    texts = {"Glass": "Glass is a solid material.", "Glasses": "Glasses are vision aids."}
    articles = LocalArticleSource(write_articles(tmp_path, texts)).find_articles([name])
    assert [article.title for article in articles[name]] == [title]


@pytest.mark.parametrize(
    ("question", "answer", "entities"),
    [
        ("Who is near the white coffee table?", "man", ["white coffee table", "coffee table"]),
        ("Is the woman holding an umbrella?", "yes", ["umbrella", "woman"]),
        ("Is this a bed or a couch?", "couch", ["bed"]),
        ("What kind of vehicle is behind the fence?", "bus", ["fence"]),
        ("Is the jar made of glass?", "yes", ["jar"]),
        ("Is the brush near the brush holder?", "yes", ["brush holder"]),
        ("Is the bag the dog carries red?", "yes", ["dog"]),
    ],
)
def test_bridge_entities_are_found(question, answer, entities):
    assert find_bridge_entities(question, answer) == entities


@pytest.mark.parametrize(
    ("question", "entity", "description", "expected"),
    [
        ("Is it an oven?", "oven", "chamber for baking", "Is it a chamber for baking?"),
        ("Is it a blue uniform?", "uniform", "clothing worn here", "Is it blue clothing worn here?"),
    ],
)
def test_indefinite_article_agrees_with_the_description(question, entity, description, expected):
    assert substitute_description(question, entity, description) == expected


@pytest.mark.slow
@given(st.one_of(st.text(), st.lists(st.sampled_from([*SAUCER_ARTICLE.split(), ",", "of", "that", "("])).map(" ".join)))
def test_descriptions_of_any_article_contain_only_its_words(text):
    definition = extract_definition("Saucer", f"A saucer is {text}")
    for description in definition.descriptions:
        for word in " ".join(description).lower().split():
            assert word in definition.text.lower()


@pytest.mark.parametrize(
    ("title", "article", "expected"),
    [
        ("Jug", "A jug is a vessel for liquids.", ["vessel for liquids"]),
        ("Sorbet", "A frozen dessert", ["frozen dessert"]),
        ("Fir", "Evergreen plant with conical crown", ["evergreen plant with a conical crown", "evergreen plant"]),
        ("Drum", "The Northern Drum Festival is an event held in June.", []),
        ("Bark", "Bark is the layer of dry, hard tissue with many uses.", []),
        ("Cart", "A cart is a two- or four-wheeled farm vehicle.", ["farm vehicle"]),
        ("Pork", "Pork is the name for meat from pigs.", []),
    ],
)
def test_description_is_a_complete_phrase_about_the_article_subject(title, article, expected):
    descriptions = extract_definition(title, article).descriptions
    assert [description.format_phrase() for description in descriptions] == expected


@pytest.mark.parametrize(
    ("template", "is_ambiguous"),
    [
        ("Is the {} white?", True),
        ("Is the {} next to the cup?", True),
        ("What is on the {}?", False),
        ("What is the {} made of?", True),
        ("What does the {} have?", False),
        ("Beside the {}, what is there?", False),
    ],
)
def test_words_after_a_clause_make_its_attachment_ambiguous(template, is_ambiguous):
    description = "dish used for catching drips"
    assert has_ambiguous_attachment(template.format(description), description) == is_ambiguous


def test_long_description_is_allowed_only_at_the_end():
    description = "dish placed under a cup to catch drips"
    assert has_ambiguous_attachment(f"What does the {description} have?", description)
    assert not has_ambiguous_attachment(f"What is on the {description}?", description)


def build_rewrite_pattern(question, entity, article):
    inputs = {"original_question": question, "short_answer": "yes", "bridge_entity": entity, "captions": article}
    return RewriteGuide().pattern(inputs)


def test_guide_does_not_describe_a_singular_entity_in_the_plural():
    pattern = build_rewrite_pattern("Is the cutlery clean?", "cutlery", "Cutlery is metal utensils used for eating.")
    assert not any("utensils" in rewrite for rewrite in RegexAutomaton(pattern).list_matches(9))


def test_guide_offers_no_clause_in_the_middle_of_a_question():
    pattern = build_rewrite_pattern("Is the saucer white?", "saucer", SAUCER_ARTICLE)
    assert RegexAutomaton(pattern).list_matches(9) == ["Is the small dish white?"]
