"""Tests of the patterns that the guides build."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hopscope
from hopscope.backends.automaton import RegexAutomaton
from hopscope.backends.prompt_formatter import get_formatter
from hopscope.heuristics.guides.caption import CaptionGuide
from hopscope.heuristics.guides.keywords import KeywordGuide
from hopscope.heuristics.guides.triplets import TripletGuide

GRAMMAR_WORDS = (
    "is does has what which where how many the or and cat's cat left of on with it there you see holding made that"
)
MAX_SHORTEST_MATCH_BYTES = 400


@pytest.mark.parametrize(
    ("question", "answer", "allowed", "rejected"),
    [
        (
            "What is the man near the car holding?",
            "kite",
            "The man near the car is holding a kite.",
            "He holds a kite.",
        ),
        ("How many geese are on the pond?", "3", "3 geese are on the pond.", "3 are on the pond."),
        ("What did the dog catch?", "ball", "The dog caught a ball.", "The dog catch a ball."),
        ("Is the mug red or blue?", "blue", "The mug is blue.", "The mug is red."),
        ("Does it look like rain?", "no", "It does not look like rain.", "It looks like rain."),
        ("What is the man holding?", "Kite.", "The man is holding a kite.", "The man is holding a kite.."),
    ],
)
def test_caption_guide_keeps_the_words_of_the_question(question, answer, allowed, rejected):
    pattern = CaptionGuide().pattern({"question": question, "answer": answer})
    assert re.fullmatch(pattern, allowed)
    assert not re.fullmatch(pattern, rejected)


@pytest.mark.parametrize(
    ("caption", "expected_completions"),
    [
        ("The old bus is red.", {"none"}),
        ("A cup is on the left.", {"none"}),
        ("The sign near the fence says stop.", {"(sign, near, fence)", "(sign, near, fence) (sign, says, stop)"}),
        ("The scarf the singer is wearing is red.", {"(singer, wearing, scarf)"}),
        ("cups and pots on a shelf", {"(cups, on, shelf) (pots, on, shelf)"}),
        ("The girl's hair is long.", {"(hair, of, girl)", "(girl, having, hair)"}),
    ],
)
def test_triplet_guide_allows_exactly_the_parsed_relations(caption, expected_completions):
    automaton = RegexAutomaton(TripletGuide().pattern({"caption": caption}))
    assert set(automaton.list_matches(100)) == expected_completions


@pytest.mark.parametrize(
    "question",
    ["Wo ist der Hund?", "Why is it wet?", "Can you tell if it is wet?", "It's wet, isn't it?", "Is " + "a cat " * 40],
)
def test_caption_guide_has_no_pattern_for_unsupported_question(question):
    assert CaptionGuide().pattern({"question": question, "answer": "yes"}) is None


@pytest.mark.parametrize("caption", ["Le chat est sur le tapis.", "dog bites man", "He ducks because a ball flies."])
def test_triplet_guide_has_no_pattern_for_unreliable_parse(caption):
    assert TripletGuide().pattern({"caption": caption}) is None


@pytest.mark.parametrize(("keywords", "is_allowed"), [("cow.", True), ("cow, white.", False), ("left.", False)])
def test_keyword_guide_rejects_colors_and_positions(keywords, is_allowed):
    pattern = KeywordGuide().pattern({"sentence": "The cow on the left is white."})
    assert bool(re.fullmatch(pattern, keywords)) == is_allowed


@pytest.mark.parametrize("program", ["multistepgen", "expand"])
def test_built_in_demos_match_their_guide(program):
    for predictor in hopscope.load_program(program).predictors():
        (output_name,) = get_formatter(predictor.signature).forms
        for demo in predictor.demos:
            assert re.fullmatch(predictor.guide.pattern(demo), demo[output_name])


@pytest.mark.slow
@settings(max_examples=200)
@given(
    st.one_of(
        st.text("ab (|.*[é'-,", max_size=20), st.lists(st.sampled_from(GRAMMAR_WORDS.split()), max_size=9).map(" ".join)
    ),
    st.sampled_from(["yes", "no", "left", "cat", "the", "(|", "a.b"]),
)
def test_every_pattern_is_satisfiable(text, answer):
    inputs = {"question": text, "answer": answer, "caption": text, "sentence": text}
    patterns = [guide.pattern(inputs) for guide in (CaptionGuide(), TripletGuide(), KeywordGuide())]
    for pattern in filter(None, patterns):
        automaton = RegexAutomaton(pattern)
        assert 0 < automaton.distance_to_accept[automaton.start_state] < MAX_SHORTEST_MATCH_BYTES
