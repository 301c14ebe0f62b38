"""Express a request's constraint as a JSON schema, for servers that take `response_format` but no regex."""

import json
import re
from functools import lru_cache
from typing import Any

from hopscope.backends.automaton import compile_regex
from hopscope.backends.generation import GenerationRequest

ANSWER_KEY = "answer"
# OpenAI limits an enum to 1,000 values, and to 15,000 characters if it has more than 250.
_MAX_ENUM_VALUES = 250
_MAX_SPELLINGS_PER_VALUE = 8  # with or without a leading space, a capital letter and a terminator
_NON_STRICT_CHARACTER = re.compile(r'["\x00-\x1f]')
JsonObject = dict[str, Any]


def format_json_instruction(request: GenerationRequest) -> str:
    """Return the sentence that asks for the object that `build_response_format` describes."""
    return f'Reply in JSON, as {{"{ANSWER_KEY}": ...}}. {request.description or ""}'.strip()


def build_response_format(request: GenerationRequest) -> JsonObject:
    """Build the request field that asks for the completion as the only value of a JSON object.

    Args:
        request: A request with a regex or a schema.

    Returns:
        The body's `response_format`.
    """
    if request.schema:
        value_schema = json.loads(request.schema)
    else:
        value_schema = {"type": "string"} | build_string_keywords(str(request.regex))
    schema = {
        "type": "object",
        "properties": {ANSWER_KEY: value_schema},
        "required": [ANSWER_KEY],
        "additionalProperties": False,
    }
    if "$defs" in value_schema:
        schema["$defs"] = value_schema.pop("$defs")
    # OpenAI's strict mode rejects optional properties, which a user's own pydantic model may have, and some literals.
    literals = [*value_schema.get("enum", ()), value_schema.get("pattern", "")]
    is_strict = not request.schema and not any(map(_NON_STRICT_CHARACTER.search, literals))
    return {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema, "strict": is_strict}}


@lru_cache(maxsize=256)
def build_string_keywords(regex: str) -> JsonObject:
    """Translate a regex to the keywords of a JSON string schema.

    Args:
        regex: The constraint.

    Returns:
        An `enum` if the matches can be listed, a `pattern` if that is safe, or else no keyword. Do not modify it.
    """
    matches = compile_regex(regex).list_matches(_MAX_SPELLINGS_PER_VALUE * _MAX_ENUM_VALUES)
    if matches:
        spellings = {match.strip() for match in matches}
        values = sorted(spelling for spelling in spellings if not _is_variant_spelling(spelling, spellings))
        if len(values) <= _MAX_ENUM_VALUES:
            return {"enum": values}
    # Servers that compile a pattern into their JSON grammar let a negated class run past the closing quote.
    if re.search(r"\[\^|\\[sSn]", regex.replace(r"[.\n]", "")):
        return {}
    return {"pattern": "^" + regex.removeprefix(" ").removeprefix("?").replace(r"[.\n]", "[.]") + "$"}


def unwrap_json_answer(content: str, request: GenerationRequest) -> str:
    """Extract the completion from the object that `build_response_format` asked for.

    Args:
        content: The response's text, without reasoning.
        request: The request.

    Returns:
        The string value, or the value as JSON if the request has a schema.

    Raises:
        ValueError: The content is not such an object, or its string is blank.
    """
    try:
        value = json.loads(content)[ANSWER_KEY]
    except (ValueError, KeyError, TypeError, RecursionError):
        raise ValueError(f'it is not a JSON object with the key "{ANSWER_KEY}"') from None
    if request.schema:
        return json.dumps(value)
    if not isinstance(value, str):
        raise ValueError(f'its "{ANSWER_KEY}" is not a string')
    if not value.strip():
        raise ValueError(f'its "{ANSWER_KEY}" is blank')
    return value


def _is_variant_spelling(spelling: str, spellings: set[str]) -> bool:
    """Return whether another spelling stands for this one, as "hot dog" does for "Hot dog" and "hot dog."."""
    simpler_spellings = {spelling.removesuffix("."), spelling[:1].lower() + spelling[1:]} - {spelling}
    return not simpler_spellings.isdisjoint(spellings)
