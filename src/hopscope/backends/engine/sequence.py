"""The decoding state of one request: its generated tokens, constraint state, token budget and stop conditions."""

import math
import random
from collections import deque
from typing import Any

from hopscope.backends.automaton import compile_regex
from hopscope.backends.disk_cache import compute_fingerprint
from hopscope.backends.engine.decode_request import DecodeRequest
from hopscope.backends.engine.token_masks import TokenMask, TokenMasker
from hopscope.backends.generation import Completion, CompletionToken
from hopscope.errors import InputError

_OPTION_PADDING_BYTES = 8  # for the space before an option and the punctuation after it


class SequenceState:
    """Accumulates a completion token by token.

    Only sampled tokens count against `max_tokens`; tokens that the regex forces are free. At that limit a constrained
    completion is closed by the shortest path to an accepting state.

    Args:
        decode_request: The request to complete.
        masker: The vocabulary's masks.
        tokenizer: It decodes unconstrained completions.

    Attributes:
        token_ids: All generated tokens.
        pending_token_ids: The generated tokens that have not been passed to the model yet.

    Raises:
        InputError: If the request's regex can't be compiled.
    """

    def __init__(self, decode_request: DecodeRequest, masker: TokenMasker, tokenizer: Any) -> None:
        request = decode_request.request
        self.decode_request = decode_request
        self.request = request
        self.token_ids: list[int] = []
        self.pending_token_ids: deque[int] = deque()
        self.max_tokens = request.max_tokens
        self._masker = masker
        self._tokenizer = tokenizer
        self._prompt_length = 0
        self._sampled_count = 0
        self._tokens: list[CompletionToken] = []
        self._text = bytearray()
        self._outcome: Completion | Exception | None = None
        self._automaton = compile_regex(request.regex) if request.regex else None
        self._state = self._automaton.start_state if self._automaton else 0
        if self._automaton and request.options:
            # Closing early would select the shortest option. A token has at least one byte, so this covers the longest.
            longest_option = max(len(option.encode(errors="replace")) for option in request.options)
            self.max_tokens = max(self.max_tokens, longest_option + _OPTION_PADDING_BYTES)
        if request.temperature:  # a generator per request keeps its samples independent of the batch
            self.rng = random.Random(compute_fingerprint(request.get_identity()) if request.is_deterministic else None)

    @property
    def is_finished(self) -> bool:
        return self._outcome is not None

    def set_prompt_length(self, prompt_length: int, max_length: int | None) -> None:
        """Record the prompt's length, and lower the token budget if the request has `reserved_tokens`.

        Args:
            prompt_length: The number of prompt tokens, including image tokens.
            max_length: The maximum number of prompt and generated tokens together, if it is known.
        """
        self._prompt_length = prompt_length
        reserved_tokens = self.decode_request.reserved_tokens
        if reserved_tokens and max_length:
            available_tokens = max_length - prompt_length
            self.max_tokens = min(self.max_tokens, max(available_tokens - reserved_tokens, available_tokens // 2))

    def get_token_mask(self) -> TokenMask:
        """Return the mask for the next sampled token."""
        if self._automaton is None:
            return self._masker.empty_mask
        return self._masker.get_mask(self._automaton, self._state, self._sampled_count >= self.max_tokens)

    def append_sampled_token(self, token_id: int, logprob: float, top_logprobs: list[tuple[int, float]]) -> None:
        """Append the model's token, followed by any tokens that the regex forces.

        Args:
            token_id: The sampled token.
            logprob: Its log-probability after masking. If it is not finite, the sequence fails.
            top_logprobs: The most likely tokens with their log-probabilities, in descending order.
        """
        if not math.isfinite(logprob):
            cause = "the vocabulary has no token that the regex allows, or the dtype overflowed"
            self.fail(InputError(f"no token can continue the completion after {len(self.token_ids)} tokens: {cause}"))
            return
        self._sampled_count += 1
        self._append_token(token_id, logprob, top_logprobs)
        for forced_id in self._find_forced_tokens():
            self._append_token(forced_id, 0.0, [(forced_id, 0.0)])

    def fail(self, error: Exception) -> None:
        """Finish the sequence with `error`, unless it is already finished."""
        if self._outcome is None:
            self._outcome = error

    def resolve_future(self) -> None:
        """Pass the completion or error of this finished sequence to its caller."""
        if isinstance(self._outcome, Completion):
            self.decode_request.future.set_result(self._outcome)
        else:
            self.decode_request.future.set_exception(self._outcome)

    def _find_forced_tokens(self) -> list[int]:
        if self.is_finished or self._automaton is None:
            return []
        forced, is_terminal = self._automaton.get_forced_bytes(self._state)
        text = forced if is_terminal else forced.rstrip(b" ")  # a trailing space belongs to the next word's token
        if not text:
            return []
        token_ids = self._masker.tokenize_continuation(self.token_ids[-1], text)
        ends_at_token_boundary = is_terminal or text != forced
        return token_ids if ends_at_token_boundary else token_ids[:-1]  # the last may be a prefix of a longer token

    def _append_token(self, token_id: int, logprob: float, top_logprobs: list[tuple[int, float]]) -> None:
        token_bytes = self._masker.token_bytes[token_id]
        is_complete = token_id in self._masker.eos_token_ids
        can_stop = True
        if self._automaton and not is_complete:
            self._state, accepted_bytes = self._masker.consume_token(self._automaton, self._state, token_id)
            self._text += accepted_bytes
            is_complete = self._automaton.is_terminal[self._state]
            can_stop = self._automaton.is_accepting[self._state]
        alternatives = [
            (self._masker.token_bytes[other_id].decode(errors="replace"), other_logprob)
            for other_id, other_logprob in top_logprobs[: self.request.top_logprobs]
            if math.isfinite(other_logprob)
        ]
        self.token_ids.append(token_id)
        self.pending_token_ids.append(token_id)
        self._tokens.append(CompletionToken(token_bytes.decode(errors="replace"), logprob, alternatives, token_id))
        should_stop = self.decode_request.should_stop
        if is_complete or (should_stop and should_stop(self.token_ids)):
            self._finish(is_truncated=self._sampled_count > self.max_tokens)
        elif can_stop and self._sampled_count >= self.max_tokens:
            self._finish(is_truncated=True)

    def _finish(self, is_truncated: bool) -> None:
        if self._automaton:
            text = self._text.decode()
        else:
            text = self._tokenizer.decode(self.token_ids, skip_special_tokens=True)
        self._outcome = Completion(text, self._tokens, is_truncated, self._prompt_length, len(self.token_ids))
