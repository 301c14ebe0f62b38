"""Convert a regular expression to a GBNF grammar for llama.cpp, which has the same operators."""

import re

_REGEX_TOKEN = re.compile(
    r"\(\?:|\[(?:\\.|[^\]\\])*\]|\\x[0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}|\\.|\{\d+,?\d*\}|.", re.DOTALL
)
_WHITESPACE = r" \t-\r\x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000"
_CHARACTER_CLASSES = {r"\s": _WHITESPACE, r"\d": "0-9", r"\w": "0-9A-Za-z_"}
_SUPPORTED_ESCAPES = ("n", "r", "t", "x", "u")


def convert_regex_to_gbnf(regex: str) -> str:
    """Convert a regex to a grammar.

    Args:
        regex: A pattern without lookarounds or backreferences.

    Returns:
        A grammar with the single rule `root`, which accepts the same texts.
    """
    return "root ::= " + " ".join(filter(None, map(_convert_token, _REGEX_TOKEN.findall(regex))))


def _convert_token(token: str) -> str:
    if token == "(?:":
        return "("
    if token in "()|*+?" or re.fullmatch(r"\{.+\}", token):
        return token
    if token in "^$":
        return ""
    if token == r"[\s\S]":
        return "."
    if token == ".":
        return r"[^\n]"
    if token in (r"\S", r"\D", r"\W"):
        return f"[^{_CHARACTER_CLASSES[token.lower()]}]"
    if len(token) == 1:
        return f"[{token}]" if token.isalnum() else f"[\\U{ord(token):08x}]"
    class_body = token[1:-1] if token.startswith("[") else token
    return "[" + re.sub(r"\\(.)", _convert_escape, class_body, flags=re.DOTALL) + "]"


def _convert_escape(match: re.Match[str]) -> str:
    """Expand a class escape, and write any escape that llama.cpp would reject as a code point."""
    if match[0] in _CHARACTER_CLASSES:
        return _CHARACTER_CLASSES[match[0]]
    return match[0] if match[1] in _SUPPORTED_ESCAPES else f"\\U{ord(match[1]):08x}"
