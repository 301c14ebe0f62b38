"""Compile a regular expression into a deterministic automaton over bytes, for constrained decoding."""

from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray
from outlines_core import Index, Vocabulary

from hopscope.errors import InputError

DEAD_STATE = 0
# Each regex is wrapped in NUL bytes. The first acts as an anchor, without which a bounded repetition can take minutes
# to compile. The second delays the match, because outlines drops the transitions that leave a matching state.
SENTINEL_BYTE = 0
_EOS_COLUMN = 256
_BYTE_VOCABULARY = Vocabulary(_EOS_COLUMN, {bytes([byte]): [byte] for byte in range(256)})


class RegexAutomaton:
    """A byte-level DFA whose states are integers.

    Args:
        regex: A pattern in the dialect of outlines. It must match the whole text.

    Attributes:
        transitions: The next state, indexed by state and byte.
        start_state: The state before the first byte.
        is_accepting: For each state, whether the text so far matches.
        is_terminal: For each state, whether the text so far matches and no byte may follow.

    Raises:
        InputError: If outlines can't compile `regex`.
    """

    def __init__(self, regex: str) -> None:
        try:
            index = Index(rf"\x00(?:{regex})\x00", _BYTE_VOCABULARY)
        except ValueError as error:
            raise InputError(f"can't compile the constraint {regex[:200]!r}: {error}") from error
        edges_by_state = index.get_transitions()
        state_ids = {state: state_id for state_id, state in enumerate(edges_by_state, start=1)}
        self.transitions: NDArray[np.int32] = np.zeros((len(state_ids) + 1, _EOS_COLUMN + 1), np.int32)
        for state, edges in edges_by_state.items():
            targets = [state_ids.get(target, DEAD_STATE) for target in edges.values()]
            self.transitions[state_ids[state], list(edges)] = targets
        final_states = [state_ids[state] for state in index.get_final_states()]
        self.is_accepting = np.isin(self.transitions[:, SENTINEL_BYTE], final_states)
        self.start_state = int(self.transitions[state_ids[index.get_initial_state()], SENTINEL_BYTE])
        self.transitions[:, [SENTINEL_BYTE, _EOS_COLUMN]] = DEAD_STATE
        self.is_terminal = self.is_accepting & ~self.transitions.any(axis=1)

    def advance(self, state: int, text: bytes) -> int:
        """Return the state that `text` leads to from `state`, which is `DEAD_STATE` if the regex rejects it."""
        for byte in text:
            state = int(self.transitions[state, byte])
        return state

    def get_forced_bytes(self, state: int) -> tuple[bytes, bool]:
        """Follow the transitions from `state` for as long as there is no alternative.

        Args:
            state: The current state.

        Returns:
            The bytes that must come next, and whether they lead to a terminal state.
        """
        forced = bytearray()
        while self._has_single_transition[state]:
            byte = int(self.transitions[state].argmax())
            forced.append(byte)
            state = self.transitions[state, byte]
        return bytes(forced), bool(self.is_terminal[state])

    def match_longest_prefix(self, text: str) -> tuple[str, bool]:
        """Find the longest prefix of `text` that matches the regex.

        Args:
            text: The text to match.

        Returns:
            That prefix, and whether all of `text` could be extended to a match.
        """
        state = self.start_state
        match_length = 0
        for length, character in enumerate(text, start=1):
            state = self.advance(state, character.encode(errors="replace"))
            if state == DEAD_STATE:
                return text[:match_length], False
            if self.is_accepting[state]:
                match_length = length
        return text[:match_length], True

    def list_matches(self, max_count: int) -> list[str] | None:
        """Enumerate the texts that match the regex, shortest first.

        Args:
            max_count: Stop once there are known to be more matches than this.

        Returns:
            Every match, or None if there are more than `max_count`.
        """
        matches: list[str] = []
        frontier = [(self.start_state, b"")]
        while frontier and len(matches) + len(frontier) <= max_count:
            matches += [text.decode() for state, text in frontier if self.is_accepting[state]]
            frontier = [
                (self.transitions[state, byte], text + bytes([byte]))
                for state, text in frontier
                for byte in np.flatnonzero(self.transitions[state])
            ]
        return None if frontier else matches

    def find_only_match(self) -> str | None:
        """Return the matching text if the regex has exactly one, and otherwise None."""
        matches = self.list_matches(max_count=1)
        return matches[0] if matches else None

    @cached_property
    def distance_to_accept(self) -> NDArray[np.float64]:
        """For each state, the minimum number of bytes that reach an accepting state."""
        distances = np.where(self.is_accepting, 0.0, np.inf)
        while True:
            relaxed = np.minimum(distances, distances[self.transitions].min(axis=1) + 1)
            if np.array_equal(relaxed, distances):
                return distances
            distances = relaxed

    @cached_property
    def _has_single_transition(self) -> NDArray[np.bool_]:
        return (np.count_nonzero(self.transitions, axis=1) == 1) & ~self.is_accepting


@lru_cache(maxsize=256)
def compile_regex(regex: str) -> RegexAutomaton:
    """Return the automaton of `regex`, from a cache of recent ones. Compiling takes milliseconds."""
    return RegexAutomaton(regex)
