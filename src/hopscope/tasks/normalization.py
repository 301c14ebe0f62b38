"""Text normalization for metrics. A metric applies the same function to the gold answer and to the prediction."""

import re
import unicodedata
from functools import lru_cache

ARTICLES = frozenset(["a", "an", "the"])
_WORDS_BELOW_TWENTY = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
    "eighteen nineteen"
)
_TENS_WORDS = "twenty thirty forty fifty sixty seventy eighty ninety"
NUMBER_WORDS = {word: value for value, word in enumerate(_WORDS_BELOW_TWENTY.split())}
NUMBER_WORDS |= {word: 10 * tens for tens, word in enumerate(_TENS_WORDS.split(), start=2)}

_BOOLEAN_WORDS = {"true": "yes", "false": "no"}
_WHOLE_DECIMAL = re.compile(r"(-?\d+)\.0+")
_SUPERSCRIPT = re.compile("[⁺⁻⁰¹²³⁴⁵⁶⁷⁸⁹]+")
_VULGAR_FRACTION = re.compile(r"(?<=\d)(?=[¼-¾⅐-⅞])")
_ASCII_SYMBOLS = str.maketrans(
    {
        "\N{MINUS SIGN}": "-",
        "\N{EN DASH}": "-",
        "\N{HYPHEN}": "-",
        "\N{FRACTION SLASH}": "/",
        "\N{RIGHT SINGLE QUOTATION MARK}": "'",
    }
)
_INTERVAL = re.compile(r"([\[(])\s*+([^\s,\[\]()]++)\s*+,\s*+([^\s,\[\]()]++)\s*+([\])])\.?")
_REDUNDANT_SYMBOL = re.compile(r"`|\A\+(?=\.?\d)")  # Markdown's code delimiter, and a leading plus sign.
_GROUPED_DIGITS = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:,\d{3})++(?!\d)")
_DECIMAL = re.compile(r"(?<![\w.])(\d*+)\.(\d++)(?!\.\d)")
# Punctuation that changes a value: a decimal point, a time's colon, a fraction's slash, a sign, and a suffix as in O-.
_SIGNIFICANT_PUNCTUATION = re.compile(r"(?<![^\W\d])[.:/](?=\d)|(?<![\w-])-(?=[$€£¥]?\w)|(?<=\w)-(?![\w-])|[%#&]")
_LETTER_PAIR = re.compile(r"[^\W\d]\W?[^\W\d]")
# Before one of these words, "a" is a label, as in "A and B" or "A positive".
_LABEL_FOLLOWERS = frozenset(["and", "or", "to", "is", "plus", "minus", "positive", "negative"])


def clean_answer(text: str) -> str:
    """Convert `text` to lower case and remove its final periods, as LLaVA's evaluation scripts do."""
    stripped = text.strip()
    return (stripped.rstrip(".").rstrip() or stripped).lower()


@lru_cache(maxsize=2**16)
def canonicalize_value(text: str) -> str:
    """Apply `clean_answer`, and undo what spreadsheets and pandas do to values: "TRUE" is "yes", and "2.0" is "2"."""
    cleaned = clean_answer(text.replace("\N{NO-BREAK SPACE}", " "))
    whole_number = _WHOLE_DECIMAL.fullmatch(cleaned)
    return whole_number[1] if whole_number else _BOOLEAN_WORDS.get(cleaned, cleaned)


def normalize_symbols(text: str) -> str:
    """Apply NFKC and replace typographic signs with ASCII, keeping exponents and mixed fractions apart from digits."""
    if text.isascii():
        return text
    text = _VULGAR_FRACTION.sub(" ", _SUPERSCRIPT.sub(r"^\g<0>", text))
    return unicodedata.normalize("NFKC", text).translate(_ASCII_SYMBOLS)


@lru_cache(maxsize=2**17)
def normalize_text(text: str) -> str:
    """Remove the differences of case, articles, punctuation and number spelling.

    Args:
        text: A gold answer or a prediction.

    Returns:
        The normal form: "Two T-shirts!" gives "2 t shirts", and ".50" gives "0.5". Signs, decimal points, a time's
        colon, an interval's square brackets and the label "A" are kept.
    """
    text = normalize_symbols(text).casefold().strip()
    interval = _INTERVAL.fullmatch(text)
    if interval:
        opening, low, high, closing = interval.groups()
        bounds = f"{normalize_text(low)} {normalize_text(high)}"
        return bounds if opening + closing == "()" else f"{opening}{bounds}{closing}"
    text = _REDUNDANT_SYMBOL.sub("", text) or text
    text = _GROUPED_DIGITS.sub(lambda match: match[0].replace(",", ""), text)
    text = _DECIMAL.sub(_format_decimal, text)
    words = _remove_punctuation(_remove_articles(text)).split()
    normalized = " ".join(replace_number_words(words)) or clean_answer(text)
    return _BOOLEAN_WORDS.get(normalized, normalized)


def replace_number_words(words: list[str]) -> list[str]:
    """Replace the English numbers below 100 among the lower-case `words` with digits: "twenty", "one" gives "21"."""
    result: list[str] = []
    previous_value = 0
    for word in words:
        value = NUMBER_WORDS.get(word)
        if value is None:
            result.append(word)
        elif 0 < value < 10 and previous_value >= 20:
            result[-1] = str(previous_value + value)
        else:
            result.append(str(value))
        previous_value = value or 0
    return result


def _format_decimal(match: re.Match[str]) -> str:
    whole = match[1] or "0"
    fraction = match[2].rstrip("0")
    return f"{whole}.{fraction}" if fraction else whole


def _remove_articles(text: str) -> str:
    """Remove each article that precedes a word. The "a" of "vitamin a", "a-4" and "a, b" is a label, and stays."""
    tokens = text.split()
    kept = []
    for token, following in zip(tokens, [*tokens[1:], ""], strict=False):
        word = token.lstrip("\"'*_`(\N{LEFT DOUBLE QUOTATION MARK}")
        if word == "a":
            is_article = following not in _LABEL_FOLLOWERS and bool(_LETTER_PAIR.search(following))
        else:
            is_article = word in ARTICLES and any(map(str.isalnum, following))
        if not is_article:
            kept.append(token)
    return " ".join(kept)


def _remove_punctuation(text: str) -> str:
    significant = {match.start() for match in _SIGNIFICANT_PUNCTUATION.finditer(text)}
    characters = []
    for index, character in enumerate(text):
        if index in significant or not unicodedata.category(character).startswith("P"):
            characters.append(character)
        elif character not in "'.":
            characters.append(" ")
    return "".join(characters)
