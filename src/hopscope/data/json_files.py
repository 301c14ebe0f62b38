"""Parse JSON incrementally, one top-level member at a time. Parsed whole, GQA's training questions take nearly 6 GB.

The standard library's decoder parses each member. ijson 3.6 (yajl2_c) can't replace this: it rejects the `NaN` that
Python and pandas write, turns a lone surrogate into "?", and reports neither the line of an error nor the offset of a
member, which `decode_value` needs. On GQA's questions and scene graphs it parsed 28 and 31 MB/s, against 45 and 56.
"""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from hopscope.data.files import read_text
from hopscope.errors import InputError

_NEXT_TOKEN = re.compile(r"[ \t\n\r]*(.?)[ \t\n\r]*")
_raw_decode = json.JSONDecoder().raw_decode


class JsonMember(NamedTuple):
    """One member of a JSON object or array. `offset` is where `decode_value` finds its value again."""

    key: str
    value: Any
    offset: int


def read_json(file: Path) -> Any:
    """Parse the whole of `file`, or raise an `InputError` that names the line and column."""
    return parse_json(read_text(file), file)


def parse_json(text: str, file: Path, first_line: int = 1) -> Any:
    """Parse a JSON document.

    Args:
        text: The document.
        file: Its file, for the error message.
        first_line: The line of `file` on which `text` starts.

    Returns:
        The parsed value.

    Raises:
        InputError: If `text` is not valid JSON.
    """
    try:
        return json.loads(text)
    except (RecursionError, ValueError) as error:
        raise _build_syntax_error(error, file, first_line) from error


def get_first_character(text: str) -> str:
    """Return the first character of `text` that is not whitespace, or "" if there is none."""
    return _read_token(text, 0)[0]


def is_json_lines(text: str) -> bool:
    """Return whether `text` is blank, or has an object on its first line that another object follows."""
    first_character, offset = _read_token(text, 0)
    if not first_character:
        return True
    line_end = text.find("\n", offset)
    return line_end > 0 and _read_token(text, line_end)[0] == "{" and text[:line_end].rstrip().endswith("}")


def iter_json_lines(text: str, file: Path) -> Iterator[tuple[str, Any]]:
    """Yield the location, such as "line 3", and the parsed value of each non-blank line of `text`."""
    for line_number, match in enumerate(re.finditer("(?m)^.*", text), start=1):
        if match[0].strip():
            yield f"line {line_number}", parse_json(match[0], file, line_number)


def iter_members(text: str, file: Path, start: int = 0) -> Iterator[JsonMember]:
    """Parse a JSON object or array, one member at a time.

    Args:
        text: The whole document.
        file: Its file, for the error message.
        start: The offset of a nested object or array, to parse its members instead of the document's.

    Yields:
        Each member, including those with a repeated key. The keys of an array count from "1".

    Raises:
        InputError: When iteration reaches invalid JSON.
    """
    try:
        opening, offset = _expect_token("{[", text, start)
        closing = "}" if opening == "{" else "]"
        separator = ","
        if text.startswith(closing, offset):
            separator, offset = _read_token(text, offset)
        member_count = 0
        while separator == ",":
            member_count += 1
            key = str(member_count)
            if opening == "{":
                _expect_token('"', text, offset)
                key, offset = _raw_decode(text, offset)
                _, offset = _expect_token(":", text, offset)
            value, value_end = _raw_decode(text, offset)
            yield JsonMember(key, value, offset)
            separator, offset = _expect_token("," + closing, text, value_end)
        if start == 0 and offset < len(text):
            raise json.JSONDecodeError("Extra data", text, offset)
    except (RecursionError, ValueError) as error:
        raise _build_syntax_error(error, file, 1) from error


def decode_value(text: str, offset: int) -> Any:
    """Parse the value at `offset`, which `iter_members` yielded for the same `text`."""
    return _raw_decode(text, offset)[0]


def read_jsonl_log(file: Path) -> Iterator[tuple[str, Any]]:
    """Stream an append-only JSON Lines file of any size.

    Args:
        file: A log that hopscope wrote. An invalid last line is an interrupted write, and is skipped.

    Yields:
        The location, such as "line 3", and the parsed value of each line.

    Raises:
        InputError: If any line before the last is invalid.
    """
    pending_error = None
    with file.open("rb") as lines:
        for line_number, line in enumerate(lines, start=1):
            if not line.strip():
                continue
            if pending_error:
                raise pending_error
            try:
                yield f"line {line_number}", json.loads(line.rstrip())
            except (RecursionError, ValueError) as error:
                pending_error = _build_syntax_error(error, file, line_number)


def _read_token(text: str, offset: int) -> tuple[str, int]:
    """Return the next non-whitespace character, and the offset of the following one."""
    match = _NEXT_TOKEN.match(text, offset)
    assert match
    return match[1], match.end()


def _expect_token(expected: str, text: str, offset: int) -> tuple[str, int]:
    token, next_offset = _read_token(text, offset)
    if not token or token not in expected:
        raise json.JSONDecodeError(f"Expecting {' or '.join(expected)}", text, text.find(token, offset))
    return token, next_offset


def _build_syntax_error(error: Exception, file: Path, first_line: int) -> InputError:
    if isinstance(error, json.JSONDecodeError):
        location = f"line {first_line + error.lineno - 1}, column {error.colno}"
        return InputError(f"{file}, {location}: not valid JSON: {error.msg}")
    if isinstance(error, UnicodeDecodeError):
        return InputError(f"{file}, line {first_line}: not UTF-8 text")
    return InputError(f"{file}, line {first_line}: JSON is nested too deeply or holds too long a number")
