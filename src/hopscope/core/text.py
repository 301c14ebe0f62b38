"""Remove from text the characters that a terminal or a parser would interpret, and DSPy's placeholder instruction."""

import re

# Control characters except tab and newline, lone surrogates, bidirectional overrides, and XML's two noncharacters.
CONTROL_CHARACTER_PATTERN = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069\ufffe\uffff]"
)
_CONTROL_SEQUENCE_PATTERN = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")  # such as a color
_DSPY_DEFAULT_INSTRUCTION = re.compile(r"Given the fields [^\n]*, produce the fields [^\n]*\.")


def remove_control_characters(text: str) -> str:
    """Return `text` without control characters and ANSI control sequences. A carriage return becomes a newline."""
    text = re.sub(r"\r\n?", "\n", text)
    return CONTROL_CHARACTER_PATTERN.sub("", _CONTROL_SEQUENCE_PATTERN.sub("", text))


def strip_default_instruction(instructions: str) -> str:
    """Return `instructions` without the text that DSPy substitutes for an empty one, which is never sent."""
    return _DSPY_DEFAULT_INSTRUCTION.sub("", instructions).strip()
