"""Speculative decoding by n-gram lookup: propose the tokens that followed the same tokens earlier, and verify them.

On a CPU, a forward pass over a few tokens takes the time of reading the weights, so a draft costs almost nothing. Each
token is still sampled from the model's own distribution, and a draft only saves the forward passes that it predicted.
"""

from collections.abc import Hashable, Mapping, Sequence
from itertools import cycle, islice, takewhile
from typing import Any, NamedTuple

import torch

from hopscope.backends.engine.prompt_encoder import is_image_token
from hopscope.backends.engine.sampler import sample_from_hidden_states
from hopscope.backends.engine.sequence import SequenceState

_SEARCH_WINDOW_TOKENS = 1024
_MAX_MATCH_LENGTH = 8
_DRAFT_TOKENS_PER_MATCHED_TOKEN = 2


class Draft(NamedTuple):
    """The proposed next tokens of a sequence, and the row of the first one among the pass's hidden states."""

    tokens: list[Hashable]
    first_row: int


def propose_tokens(tokens: Sequence[Hashable], max_count: int) -> list[Hashable]:
    """Return the tokens that followed the latest of the longest earlier matches of the end of `tokens`.

    Args:
        tokens: The prompt and the completion so far.
        max_count: The maximum number of tokens to propose. A short match proposes fewer.

    Returns:
        Text tokens, or [] if the last token has not occurred before.
    """
    window = tokens[-_SEARCH_WINDOW_TOKENS:]
    matches = [(_measure_match(window, end), end) for end in range(1, len(window)) if window[end - 1] == window[-1]]
    match_length, end = max(matches, default=(0, 0))
    continuation = islice(cycle(window[end:]), min(max_count, _DRAFT_TOKENS_PER_MATCHED_TOKEN * match_length))
    return list(takewhile(lambda token: not is_image_token(token), continuation))


def sample_along_drafts(drafts: Mapping[SequenceState, Draft], hidden_states: torch.Tensor, lm_head: Any) -> None:
    """Sample further tokens for each sequence, for as long as its new tokens equal its draft.

    Args:
        drafts: The draft of each sequence. The sequence has already sampled the first token of this step.
        hidden_states: The last hidden states of the forward pass.
        lm_head: The output projection.
    """
    while True:
        rows = {
            sequence: draft.first_row + len(sequence.pending_token_ids) - 1
            for sequence, draft in drafts.items()
            if not sequence.is_finished
            and list(sequence.pending_token_ids) == draft.tokens[: len(sequence.pending_token_ids)]
        }
        if not rows:
            return
        for output in sample_from_hidden_states(list(rows), hidden_states[list(rows.values())], lm_head):
            output.append_to_sequences()


def _measure_match(tokens: Sequence[Hashable], end: int) -> int:
    """Return the length of the common suffix of `tokens[:end]` and `tokens`, up to `_MAX_MATCH_LENGTH`."""
    length = 0
    while length < min(end, _MAX_MATCH_LENGTH) and tokens[end - 1 - length] == tokens[-1 - length]:
        length += 1
    return length
