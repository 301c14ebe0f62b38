"""Sample the next token of a batch of sequences: token masks, greedy or top-k/top-p sampling, log-probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import linear

from hopscope.backends.engine.devices import copy_to_device
from hopscope.backends.engine.sequence import SequenceState


@dataclass
class SamplerOutput:
    """Sampled tokens that are still on the device. Only `append_to_sequences` synchronizes with it.

    Attributes:
        values: Shape (2, sequences, 1 + top_logprobs): logit columns, then their log-probabilities. The sampled token
            comes first. float32 represents any column index exactly.
        column_token_ids: The token of each logit column, or None if the columns are the whole vocabulary.
    """

    sequences: Sequence[SequenceState]
    values: torch.Tensor
    column_token_ids: NDArray[np.intp] | None

    def append_to_sequences(self) -> None:
        """Copy the results to the host, and append each sequence's token."""
        columns, logprobs = self.values.cpu().numpy()
        token_ids = columns.astype(int)
        if self.column_token_ids is not None:
            token_ids = self.column_token_ids[token_ids]
        for sequence, row_ids, row_logprobs in zip(self.sequences, token_ids.tolist(), logprobs.tolist(), strict=True):
            sampled, *top_logprobs = zip(row_ids, row_logprobs, strict=True)
            sequence.append_sampled_token(*sampled, top_logprobs)


def sample_from_logits(
    sequences: Sequence[SequenceState], logits: torch.Tensor, column_token_ids: NDArray[np.intp] | None = None
) -> SamplerOutput:
    """Apply each sequence's mask and sampling parameters to its logits.

    Args:
        sequences: The sequences that need a token.
        logits: One row per sequence.
        column_token_ids: The token of each column, or None if the columns are the whole vocabulary.

    Returns:
        The sampled tokens, not yet appended to the sequences.
    """
    device = logits.device
    is_forbidden = torch.stack([sequence.get_token_mask().is_forbidden for sequence in sequences]).to(device)
    if column_token_ids is not None:
        is_forbidden = is_forbidden[:, copy_to_device(column_token_ids, device)]
    logprobs = logits.float().masked_fill_(is_forbidden, -torch.inf).log_softmax(-1)
    # On a CPU, NumPy's argmax is five times as fast as torch's.
    sampled = torch.from_numpy(logprobs.numpy().argmax(-1)) if logprobs.is_cpu else logprobs.argmax(-1)
    random_rows = [row for row, sequence in enumerate(sequences) if sequence.request.temperature]
    if random_rows:
        rows = copy_to_device(random_rows, device)
        sampled[rows] = sample_top_k_top_p([sequences[row] for row in random_rows], logprobs[rows])
    top_count = min(max(sequence.request.top_logprobs for sequence in sequences), logprobs.shape[1])
    columns = torch.cat([sampled[:, None], sampled.new_zeros(len(sequences), top_count)], 1)
    if top_count:
        rows = copy_to_device([row for row, sequence in enumerate(sequences) if sequence.request.top_logprobs], device)
        columns[rows, 1:] = logprobs[rows].topk(top_count).indices
    return SamplerOutput(sequences, torch.stack([columns.float(), logprobs.gather(1, columns)]), column_token_ids)


def sample_from_hidden_states(
    sequences: Sequence[SequenceState], hidden_states: torch.Tensor, lm_head: Any
) -> list[SamplerOutput]:
    """Compute logits and sample. On a CPU, a sequence whose mask allows few tokens gets only the logits of those.

    Args:
        sequences: The sequences that need a token.
        hidden_states: The last hidden state of each sequence.
        lm_head: The output projection. Its rows can be selected if it is a `PrepackedLinear` with an `original`.

    Returns:
        Outputs that together cover all `sequences`.
    """
    original_head = getattr(lm_head, "original", None)
    allowed_ids_by_row = {}
    if original_head is not None:
        masks = [sequence.get_token_mask() for sequence in sequences]
        allowed_ids_by_row = {row: mask.allowed_ids for row, mask in enumerate(masks) if mask.allowed_ids is not None}
    if original_head is None or not allowed_ids_by_row:
        return [sample_from_logits(sequences, lm_head(hidden_states))]
    token_ids = np.unique(np.concatenate(list(allowed_ids_by_row.values())))
    bias = None if original_head.bias is None else original_head.bias[token_ids]
    logits = linear(hidden_states[list(allowed_ids_by_row)], original_head.weight[token_ids], bias)
    outputs = [sample_from_logits([sequences[row] for row in allowed_ids_by_row], logits, token_ids)]
    other_rows = [row for row in range(len(sequences)) if row not in allowed_ids_by_row]
    if other_rows:
        outputs.append(sample_from_logits([sequences[row] for row in other_rows], lm_head(hidden_states[other_rows])))
    return outputs


def sample_top_k_top_p(sequences: Sequence[SequenceState], logprobs: torch.Tensor) -> torch.Tensor:
    """Sample by inverse CDF, with one uniform draw from each sequence's own generator.

    Args:
        sequences: Sequences whose temperature is above 0.
        logprobs: One row per sequence.

    Returns:
        The sampled column of each row.
    """
    column_count = logprobs.shape[1]
    parameters = []
    for sequence in sequences:
        request = sequence.request
        parameters.append((request.temperature, request.top_p, request.top_k or column_count, sequence.rng.random()))
    temperature, top_p, top_k, uniform = copy_to_device(np.array(parameters, np.float32), logprobs.device).T[..., None]
    probabilities = (logprobs / temperature).softmax(-1)
    if any(sequence.request.top_k or sequence.request.top_p < 1 for sequence in sequences):
        is_in_top_k = torch.arange(column_count, device=logprobs.device) < top_k
        ranked = probabilities.sort(descending=True).values * is_in_top_k
        cumulative = ranked.cumsum(-1)
        is_kept = (ranked > 0) & ((cumulative - ranked < top_p * cumulative[:, -1:]) | (top_p >= 1))
        min_kept = ranked.gather(1, is_kept.sum(-1, keepdim=True).clamp(min=1) - 1)
        probabilities = probabilities * (probabilities >= min_kept)
    cumulative = probabilities.cumsum(-1)
    # On a GPU, rounding can raise the cumulative sum at a token of probability 0, which must never be sampled.
    is_reached = (cumulative >= uniform * cumulative[:, -1:]) & (probabilities > 0)
    return torch.where(is_reached.any(-1), is_reached.byte().argmax(-1), probabilities.argmax(-1))
