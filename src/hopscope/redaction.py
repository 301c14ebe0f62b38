"""Redact API keys and other secrets from text. Servers echo a key that they reject, and so do client exceptions."""

import os
import re
from collections.abc import Iterable
from functools import lru_cache

_SECRET_VARIABLE = re.compile(r"(?!.*_(PATH|FILE|DIR)$).*(KEY|TOKEN|SECRET|PASSWORD|CREDENTIAL)", re.IGNORECASE)
_MIN_SECRET_LENGTH = 8  # a shorter environment value, such as "false", is not a secret
# Matches keys that were never in the environment, such as one written in a user's module.
_KEY_PATTERN = re.compile(
    r"\b(?:sk-|hf_|gsk_|xai-|AIza)[\w-]{16,}"
    r"|(?<=Bearer )[\w.~+/\\=-]{8,}"
    r"|(?:(?<=[?&_]key=)|(?<=api_key=['\"]))[\w.~+/%=-]{8,}"
)
_registered_secrets: set[str] = set()


def register_secret(secret: str) -> None:
    """Add a value to those that `redact_secrets` removes.

    Args:
        secret: The value. It is redacted regardless of its length and of its environment variable's name.
    """
    _registered_secrets.add(secret)


def redact_secrets(text: str) -> str:
    """Replace each secret in a text with `[key]`.

    Args:
        text: Text that may be logged or stored.

    Returns:
        The text without registered secrets, values of variables named like secrets, or strings in a key's format.
    """
    values = {value.strip() for name, value in os.environ.items() if _SECRET_VARIABLE.match(name)}
    secrets = {value for value in values if len(value) >= _MIN_SECRET_LENGTH} | _registered_secrets
    return _KEY_PATTERN.sub("[key]", _replace_secrets(text, secrets))


def redact_api_keys(text: str, api_keys: Iterable[str]) -> str:
    """Replace only the given keys, in a text such as a model's answer, which must otherwise stay as it is.

    Args:
        text: The text.
        api_keys: The keys. A short placeholder such as "EMPTY" is ignored, since it may be a correct answer.

    Returns:
        The text with `[key]` for each key.
    """
    return _replace_secrets(text, [api_key for api_key in api_keys if len(api_key) >= _MIN_SECRET_LENGTH])


def _replace_secrets(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        text = _compile_secret_pattern(secret).sub("[key]", text)
    return text


@lru_cache(maxsize=256)
def _compile_secret_pattern(secret: str) -> re.Pattern[str]:
    """Match the secret, also with JSON, URL or HTML escapes. A short secret matches only as a whole word."""
    pattern = "".join(map(_build_character_pattern, secret))
    return re.compile(pattern if len(secret) >= _MIN_SECRET_LENGTH else rf"(?<!\w){pattern}(?!\w)")


def _build_character_pattern(character: str) -> str:
    if character.isalnum():
        return character
    code = ord(character)
    escapes = rf"(?i:%{code:02x}|\\{{1,4}}u{code:04x}|&#x{code:x};|&#{code};)"
    return rf"(?:\\{{0,4}}{re.escape(character)}|{escapes})"
