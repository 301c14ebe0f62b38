"""Tests that the forms of reasoning paths parse what they write."""

from hypothesis import given
from hypothesis import strategies as st

from hopscope.backends.automaton import RegexAutomaton
from hopscope.signatures.forms import SentencesForm
from hopscope.signatures.path_forms import KeywordListForm, TrainedPath, TripletList

TRIPLET_PARTS = st.sampled_from(["cat", "St. Louis", "1,000", "风筝", "on top of", "7"])


def assert_round_trip(form, value):
    text = form.write(value)
    matched_text, is_complete = RegexAutomaton(form.pattern({})).match_longest_prefix(text)
    assert matched_text == text
    assert is_complete
    assert form.read(text, {}) == value


@given(st.lists(st.tuples(TRIPLET_PARTS, TRIPLET_PARTS, TRIPLET_PARTS), max_size=4))
def test_triplet_list_round_trip(path):
    assert_round_trip(TripletList(), path)


@given(st.lists(st.sampled_from(["can", "1,000", "风筝"]), unique=True))
def test_keyword_list_round_trip(keywords):
    assert_round_trip(KeywordListForm(), keywords)


@given(st.lists(st.tuples(*[st.from_regex(r"[a-z]+( [a-z]+)?", fullmatch=True)] * 3), max_size=4))
def test_trained_path_round_trip(path):
    assert TrainedPath().read(TrainedPath().write(path), {}) == path


def test_repeated_sentence_is_one_step():
    assert SentencesForm().read("It is wet. So it rained. It is wet. It is wet.", {}) == ["It is wet.", "So it rained."]
