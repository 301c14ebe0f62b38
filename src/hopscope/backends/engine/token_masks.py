"""Vocabulary masks for constrained decoding: the tokens that keep a completion inside a regular expression.

A mask is computed only for an automaton state that decoding reaches, so a new regex for every request stays cheap.
"""

import re
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from hopscope.backends.automaton import DEAD_STATE, SENTINEL_BYTE, RegexAutomaton
from hopscope.backends.engine.devices import copy_to_device

_MAX_LISTED_TOKENS = 1024
_CACHE_SIZE = 1024


class TokenMask(NamedTuple):
    """The tokens that may come next.

    Attributes:
        is_forbidden: One flag per vocabulary entry, on the model's device.
        allowed_ids: The other tokens, or None if there are more than `_MAX_LISTED_TOKENS`.
    """

    is_forbidden: torch.Tensor
    allowed_ids: NDArray[np.intp] | None = None


class TokenMasker:
    """Computes masks from the bytes of each token. Special tokens have no bytes, so a regex never allows one.

    A token may run past the end of the regex if the excess is whitespace, which is dropped. Otherwise a model that
    ends a line with the single token for two line breaks would be forced to continue that line.

    Args:
        tokenizer: The model's tokenizer.
        vocab_size: The number of logits, which may exceed the tokenizer's size.
        eos_token_ids: The tokens that end a completion.
        device: The device of the masks.
    """

    def __init__(self, tokenizer: Any, vocab_size: int, eos_token_ids: list[int], device: torch.device) -> None:
        self.eos_token_ids = eos_token_ids
        self.token_bytes = _decode_vocabulary(tokenizer, vocab_size)
        self.empty_mask = TokenMask(torch.zeros(vocab_size, dtype=torch.bool, device=device))
        self.get_mask = lru_cache(maxsize=_CACHE_SIZE)(self._build_mask)
        self.tokenize_continuation = lru_cache(maxsize=_CACHE_SIZE)(self._tokenize_continuation)
        self._tokenizer = tokenizer
        self._device = device
        self._lengths = np.array([len(token) for token in self.token_bytes])
        self._stripped_lengths = np.array([len(token.rstrip()) for token in self.token_bytes])
        self._offsets = np.cumsum(self._lengths) - self._lengths
        self._all_bytes = np.frombuffer(b"".join(self.token_bytes) + b"\0", np.uint8)
        self._first_bytes = np.where(self._lengths > 0, self._all_bytes[self._offsets], SENTINEL_BYTE)

    def compute_forbidden_tokens(self, automaton: RegexAutomaton, state: int, must_close: bool) -> NDArray[np.bool_]:
        """Run every token through the automaton.

        Args:
            automaton: The constraint.
            state: Its current state.
            must_close: Whether to allow only tokens that reduce the distance to an accepting state.

        Returns:
            For each token, whether it is forbidden.
        """
        states = automaton.transitions[state, self._first_bytes]
        active = np.flatnonzero(states)
        offset = 1
        while active.size:
            active = active[(self._lengths[active] > offset) & (states[active] != DEAD_STATE)]
            active = active[(self._stripped_lengths[active] > offset) | ~automaton.is_terminal[states[active]]]
            states[active] = automaton.transitions[states[active], self._all_bytes[self._offsets[active] + offset]]
            offset += 1
        if must_close:
            is_forbidden = automaton.distance_to_accept[states] >= automaton.distance_to_accept[state]
        else:
            is_forbidden = states == DEAD_STATE
        is_forbidden[self.eos_token_ids] = not automaton.is_accepting[state]
        return is_forbidden

    def consume_token(self, automaton: RegexAutomaton, state: int, token_id: int) -> tuple[int, bytes]:
        """Advance the automaton by a token that the mask allows.

        Args:
            automaton: The constraint.
            state: Its current state.
            token_id: The token.

        Returns:
            The next state, and the token's bytes without any whitespace past the end of the regex.
        """
        token = self.token_bytes[token_id]
        for length, byte in enumerate(token):
            if automaton.is_terminal[state]:
                return state, token[:length]
            state = int(automaton.transitions[state, byte])
        return state, token

    def _build_mask(self, automaton: RegexAutomaton, state: int, must_close: bool) -> TokenMask:
        is_forbidden = self.compute_forbidden_tokens(automaton, state, must_close)
        allowed_count = len(is_forbidden) - np.count_nonzero(is_forbidden)
        allowed_ids = np.flatnonzero(~is_forbidden) if 0 < allowed_count <= _MAX_LISTED_TOKENS else None
        return TokenMask(copy_to_device(is_forbidden, self._device), allowed_ids)

    def _tokenize_continuation(self, previous_token_id: int, text: bytes) -> list[int]:
        """Tokenize `text` as it would follow the previous token. Return [] if the tokenizer would merge the two."""
        joined = (self.token_bytes[previous_token_id] + text).decode(errors="replace")
        token_ids = self._tokenizer.encode(joined, add_special_tokens=False)
        covered_length = 0
        start = len(token_ids)
        while start and covered_length < len(text) and token_ids[start - 1] < len(self.token_bytes):
            start -= 1
            covered_length += len(self.token_bytes[token_ids[start]])
        tokens = [self.token_bytes[token_id] for token_id in token_ids[start:]]
        return token_ids[start:] if all(tokens) and b"".join(tokens) == text else []


def _decode_vocabulary(tokenizer: Any, vocab_size: int) -> list[bytes]:
    """Return the bytes of each token, for a byte-level BPE or SentencePiece vocabulary."""
    is_byte_level = "ByteLevel" in repr(tokenizer.backend_tokenizer.decoder)
    to_latin1 = _build_byte_level_translation()
    added_tokens = tokenizer.added_tokens_decoder
    token_bytes = [b""] * vocab_size
    for token, token_id in tokenizer.get_vocab().items():
        if token_id >= vocab_size or (token_id in added_tokens and not token.isspace()):
            continue
        if is_byte_level:
            token_bytes[token_id] = token.translate(to_latin1).encode("latin-1")
        elif re.fullmatch("<0x[0-9A-F]{2}>", token):
            token_bytes[token_id] = bytes.fromhex(token[3:5])
        else:
            token_bytes[token_id] = token.replace("▁", " ").encode()
    return token_bytes


def _build_byte_level_translation() -> dict[int, int]:
    """Map code points to bytes. Byte-level BPE writes the 68 invisible Latin-1 bytes as U+0100 onward, in order."""
    invisible_bytes = [byte for byte in range(256) if chr(byte) == " " or not chr(byte).isprintable()]
    return dict(enumerate(invisible_bytes, start=0x100))
