"""Regex automata, token masks, forced tokens, token budgets and sampling."""

import random
import re
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from engines import build_request, create_engine, generate_concurrently, resolve_checkpoint
from hypothesis import given
from hypothesis import strategies as st
from support import SMALL_LLM
from transformers import AutoTokenizer

from hopscope.backends.automaton import RegexAutomaton
from hopscope.backends.engine.sampler import SamplerOutput, sample_top_k_top_p
from hopscope.backends.engine.token_masks import TokenMasker
from hopscope.signatures.forms import ChoiceForm, LineForm, SentencesForm, ShortAnswerForm, build_alternation

PATTERNS = st.recursive(
    st.sampled_from(["a", "b", "é", "[ab]"]),
    lambda inner: st.one_of(
        st.tuples(inner, inner).map("".join),
        st.tuples(inner, inner).map(lambda pair: "(?:{}|{})".format(*pair)),
        st.tuples(inner, st.sampled_from(["?", "*", "{1,2}"])).map(lambda pair: "(?:{}){}".format(*pair)),
    ),
    max_leaves=6,
)
FORMS = [
    ShortAnswerForm(),
    SentencesForm(),
    LineForm(min_length=3, max_length=9),
    ChoiceForm(options=("a.b", "a", "(é)")),
]
COMMON_PREFIX = (
    "According to all of the many books that I have read on this particular subject over the years the color of fresh "
    "grass is"
)


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained(SMALL_LLM)


@pytest.fixture(scope="module")
def masker(tokenizer):
    return TokenMasker(tokenizer, len(tokenizer), [tokenizer.eos_token_id], torch.device("cpu"))


@pytest.fixture(scope="module", params=[SMALL_LLM, "google/flan-t5-small"])
def engine(request):
    """An engine for each decoder."""
    return create_engine(resolve_checkpoint(request.param))


@given(PATTERNS, st.lists(st.text("abé", max_size=4), min_size=10))
def test_automaton_agrees_with_re(pattern, texts):
    automaton = RegexAutomaton(pattern)
    is_accepted = [automaton.is_accepting[automaton.advance(automaton.start_state, text.encode())] for text in texts]
    assert is_accepted == [bool(re.fullmatch(pattern, text)) for text in texts]


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, [0.1, 0.4, 0.2, 0.3]), ({"top_p": 0.6}, [0, 4 / 7, 0, 3 / 7]), ({"top_k": 3}, [0, 4 / 9, 2 / 9, 3 / 9])],
)
def test_sample_frequencies_match_the_probabilities(options, expected):
    sequence = SimpleNamespace(request=build_request("Hi", temperature=0.5, **options), rng=random.Random(0))
    logprobs = torch.tensor([0.1, 0.4, 0.2, 0.3]).sqrt().log().expand(4000, -1)
    samples = sample_top_k_top_p([sequence] * 4000, logprobs)
    assert (samples.bincount() / 4000).tolist() == pytest.approx(expected, rel=0.15)


@pytest.mark.slow
def test_token_bytes_reproduce_the_text(masker, tokenizer):
    text = "".join(map(chr, range(32, 300))) + "\t\n日本語"
    assert b"".join(masker.token_bytes[token_id] for token_id in tokenizer.encode(text)) == text.encode()


@pytest.mark.slow
@pytest.mark.parametrize("pattern", ["a|ab", "a(bc)?", r"([A-Z][^.\x00]{5,160}\. ){1,3}"])
def test_mask_allows_exactly_the_tokens_that_stay_in_the_regex(masker, pattern):
    automaton = RegexAutomaton(pattern)
    state = automaton.start_state
    expected = [index for index, token in enumerate(masker.token_bytes) if token and automaton.advance(state, token)]
    assert np.flatnonzero(~masker.compute_forbidden_tokens(automaton, state, must_close=False)).tolist() == expected


@pytest.mark.slow
def test_line_may_end_with_any_line_break_token_or_eos(masker, tokenizer):
    automaton = RegexAutomaton(r"[a-z]+\n?")
    state = automaton.advance(automaton.start_state, b"cat")
    is_forbidden = masker.compute_forbidden_tokens(automaton, state, must_close=False)
    blank_line_id = masker.token_bytes.index(b"\n\n")
    assert not is_forbidden[[masker.token_bytes.index(b"\n"), blank_line_id, tokenizer.eos_token_id]].any()
    assert masker.consume_token(automaton, state, blank_line_id) == (automaton.advance(state, b"\n"), b"\n")


@pytest.mark.slow
@given(st.sampled_from(FORMS), st.randoms(use_true_random=False))
def test_any_allowed_tokens_close_into_a_readable_value(masker, form, rng):
    automaton = RegexAutomaton(form.pattern({}))
    state = automaton.start_state
    text = b""
    token_budget = rng.randint(0, 3)
    while token_budget > 0 or not automaton.is_accepting[state]:
        is_forbidden = masker.compute_forbidden_tokens(automaton, state, must_close=token_budget <= 0)
        state, token = masker.consume_token(automaton, state, rng.choice(np.flatnonzero(~is_forbidden)))
        text += token
        token_budget -= 1
    if not re.search(b"[\x1c-\x1f]", text):  # Python strips these as whitespace, and outlines does not
        assert form.read(text.decode(), {})


@pytest.mark.slow
def test_completion_obeys_the_regex(engine):
    completion = engine.generate_cached(build_request("What color is grass?", regex=" ?(green|purple)"))
    assert completion.text.strip() == "green"


@pytest.mark.slow
def test_forced_text_is_not_sampled_and_has_the_tokenizers_own_tokens(engine, monkeypatch):
    sampler_calls = []
    append_to_sequences = SamplerOutput.append_to_sequences
    monkeypatch.setattr(
        SamplerOutput, "append_to_sequences", lambda output: sampler_calls.append(append_to_sequences(output))
    )
    regex = " ?(green|purple) is what grass looks like in the (spring|winter) of every single year"
    completion = engine.generate_cached(build_request("What color is grass?", regex=regex, max_tokens=40))
    assert completion.text.strip().startswith("green is what")
    assert len(sampler_calls) < len(completion.tokens) / 2
    expected_ids = engine.decoder.processor.tokenizer.encode(completion.text.strip(), add_special_tokens=False)
    assert [token.id for token in completion.tokens][-4:] == expected_ids[-4:]


@pytest.mark.slow
@pytest.mark.parametrize(("max_tokens", "lists_options"), [(16, False), (1, True)])
def test_choices_with_a_long_common_prefix_are_not_decided_by_length(engine, max_tokens, lists_options):
    options = (f"{COMMON_PREFIX} green and only green", f"{COMMON_PREFIX} pink")
    request = build_request(
        "Fresh grass is green. What color is fresh grass?",
        regex=" ?" + build_alternation(options),
        max_tokens=max_tokens,
        options=options if lists_options else (),
    )
    completion = engine.generate(request)
    assert completion.text.strip() == options[0]
    assert not completion.truncated


@pytest.mark.slow
def test_completion_is_closed_and_marked_truncated_at_max_tokens(engine):
    completion = engine.generate_cached(build_request("Tell a story.", regex=r" ?[A-Za-z ]{20,}!", max_tokens=3))
    assert completion.text.endswith("!")
    assert completion.truncated


@pytest.mark.slow
def test_partial_logits_give_the_same_logprobs_as_full_logits(monkeypatch):
    requests = [build_request("Is snow white?", regex=regex, top_logprobs=3) for regex in ("(yes|no|maybe)", "[a-z ]+")]
    engine = create_engine(resolve_checkpoint(SMALL_LLM))
    completions = generate_concurrently(engine, requests)
    monkeypatch.setattr(engine.decoder.model.get_output_embeddings(), "original", None, raising=False)
    for request, completion in zip(requests, completions, strict=True):
        expected = dict(engine.generate_cached(request).tokens[0].alternatives)
        assert dict(completion.tokens[0].alternatives) == pytest.approx(expected, abs=1e-3)
