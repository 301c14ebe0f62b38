"""Compute a completion's log-probability and the probabilities of its options, in the same way for every back end.

The local engine reports a token's alternatives after it applies the constraint, and some servers report them from
before. So only the alternatives that spell one of the options are counted, and they are normalized to sum to 1.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

from hopscope.backends.generation import Completion, CompletionToken, GenerationRequest
from hopscope.signatures.choices import get_preamble_length

_TRAILING_CHARACTERS = ' \n."}'  # may follow an option inside the same token
_MIN_PROBABILITY = 1e-4  # assigned to an option that none of the reported tokens spells


def compute_first_token_probabilities(tokens: Sequence[CompletionToken]) -> dict[str, float]:
    """Compute the distribution at a completion's first non-blank token, after any preamble such as "Answer:".

    Args:
        tokens: The completion's tokens, with their alternatives.

    Returns:
        The probability of each alternative. Alternatives that differ only in case or whitespace are merged.
    """
    probabilities: dict[str, float] = defaultdict(float)
    first_token = next((token for token in _drop_preamble(tokens) if token.text.strip()), None)
    for text, logprob in first_token.alternatives if first_token else ():
        if text.strip():
            probabilities[text.strip().lower()] += math.exp(logprob)
    return dict(probabilities)


def add_probabilities(completion: Completion, request: GenerationRequest) -> Completion:
    """Fill in a completion's `logprob` and `probabilities`.

    Args:
        completion: An engine's result.
        request: The request that produced it.

    Returns:
        The completion with `logprob`. If the request needs probabilities, it also has `probabilities`, or an `error`
        if they can't be computed.
    """
    if completion.error:
        return completion
    tokens = [token for token in completion.tokens if token.text]  # an end token has no text
    has_partial_characters = any("\N{REPLACEMENT CHARACTER}" in token.text for token in tokens)
    if not request.options or (has_partial_characters and not request.needs_probabilities):
        return replace(completion, logprob=sum(token.logprob for token in tokens) if tokens else None)

    text = completion.text
    if not _match_options(text, request.options):
        tokens = _drop_preamble(tokens)
        text = text[get_preamble_length(text) :]
    probabilities = _compute_option_probabilities(tokens, request.options)
    if probabilities is None:
        error = "none of the options is among its top tokens" if tokens else "it has no log-probabilities"
        return replace(completion, error=error) if request.needs_probabilities else completion
    chosen_options = _match_options(text + ".", list(probabilities))
    chosen_probability = sum(probabilities[option] for option in chosen_options)
    logprob = math.log(min(max(chosen_probability, _MIN_PROBABILITY), 1))
    if not request.needs_probabilities:
        return replace(completion, logprob=logprob)
    total = 1 + _MIN_PROBABILITY * len(probabilities)
    smoothed = {option: (probability + _MIN_PROBABILITY) / total for option, probability in probabilities.items()}
    return replace(completion, logprob=logprob, probabilities=smoothed)


def _drop_preamble(tokens: Sequence[CompletionToken]) -> list[CompletionToken]:
    """Return the tokens from the first one that extends past the completion's preamble."""
    preamble_length = get_preamble_length("".join(token.text for token in tokens))
    end_offsets = accumulate(len(token.text) for token in tokens)
    return [token for token, end in zip(tokens, end_offsets, strict=True) if end > preamble_length]


def _compute_option_probabilities(tokens: Sequence[CompletionToken], options: Sequence[str]) -> dict[str, float] | None:
    """Walk the completion until one option remains, splitting each alternative's mass among the options it starts."""
    probabilities = dict.fromkeys(options, 0.0)
    remaining_options = list(probabilities)
    prefix = ""
    prefix_probability = 1.0
    for token in tokens:
        if not (prefix + token.text).strip():
            continue
        weights = _weigh_alternatives(token, prefix, remaining_options)
        if not prefix and not any(weights.values()):
            return None
        chosen_weight = weights.pop(token.text, 0.0) or math.exp(token.logprob)
        total_weight = chosen_weight + sum(weights.values())
        if total_weight:
            for text, weight in weights.items():
                reachable_options = _match_options(prefix + (text or "."), remaining_options)
                for option in reachable_options:
                    probabilities[option] += prefix_probability * weight / total_weight / len(reachable_options)
            prefix_probability *= chosen_weight / total_weight
        prefix += token.text
        remaining_options = _match_options(prefix, remaining_options)
        if len(remaining_options) <= 1:
            break
    if not prefix or not remaining_options:
        return None
    remaining_options = _match_options(prefix + ".", remaining_options) or remaining_options
    for option in remaining_options:
        probabilities[option] += prefix_probability / len(remaining_options)
    return probabilities


def _weigh_alternatives(token: CompletionToken, prefix: str, options: Sequence[str]) -> dict[str, float]:
    """Return the probability of each alternative that can follow `prefix`. An end token counts as a period."""
    weights: dict[str, float] = defaultdict(float)
    for text, logprob in token.alternatives:
        if (prefix + text).strip() and _match_options(prefix + (text or "."), options):
            weights[text] += math.exp(logprob)
    return weights


def _match_options(text: str, options: Sequence[str]) -> list[str]:
    """Return the options that start with `text`, or equal it apart from trailing characters."""
    prefix = text.lstrip().lower()
    stripped = prefix.rstrip(_TRAILING_CHARACTERS)
    return [
        option
        for option in options
        if option.lower().startswith(prefix) or option.lower().rstrip(_TRAILING_CHARACTERS) == stripped
    ]
