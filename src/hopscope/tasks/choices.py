"""Determine which choices of a multiple-choice question a response selects.

A stated answer takes precedence over a mere mention, and a negated choice ("not blue") does not count. A response
that remains ambiguous selects no choice.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from string import ascii_uppercase

from hopscope.tasks.explicit_answers import MAX_STATEMENT_LENGTH, find_marked_answer, iter_statements
from hopscope.tasks.normalization import clean_answer, normalize_symbols

_CONTEXT_LENGTH = 60  # characters around a mention that are searched for a rejection

_MARKUP = re.compile(r"[*`$]|(?<!\w)_++|(?<!_)_++(?!\w)|\\(?:text(?:bf)?|math(?:bf|rm))\b|\\[()\[\]]")
_LABEL = re.compile(
    r"(?P<noun>(?i:(?:the )?(?:options?|choices?|letter):? ))?(?P<bracket>[(\[{\"'])?(?P<letter>[A-Za-z])"
    r"(?![A-Za-z0-9#+]|['.-][A-Za-z0-9])[)\]}\"']?"
)
_JOINED_LETTERS = re.compile(r"[A-Z]{2,}+(?=\Z|[.\n])")
_LABEL_PUNCTUATION = re.compile(r"[.:,]? *+(?:[-—] ++)?")
_SEPARATOR = re.compile(
    r"\.? *+(?:,? *+(?:(?P<alternative>and/or\b|or\b|/)|and\b|&)|[,;+、]|(?<= )(?=[A-Z](?: [A-Z])*+(?:\Z|[.\n]))) *+"
)
_CLAUSE_END = re.compile(r" *+(?:\Z|[\r\n.,:;!(。—]|- |(?:because|since|as)\b)")
_CONFIRMATION = re.compile(r" *+(?:is|are) (?:both |all |the )?(?:correct|right|best|answers?)\b")
_REJECTION_AFTER = re.compile(
    r"[)\]\"'.:,]?(?:,? (?:and|or) \(?[A-Z]\)?)? *+(?:- )?"
    r"(?i:(?:is|are|was|would be|seems) (?:also |clearly )?(?:not|wrong|incorrect|false|unlikely|ruled out)\b"
    r"|(?:is|are|does|do|ca)n't\b|(?:does|do|can) ?not\b|(?:wrong|incorrect)\b)"
)
_REJECTION_BEFORE = re.compile(
    r"(?:\b(?:not|no|never|neither|nor|cannot|except|unlike|rather than|instead of|rules? out|eliminate|exclude)|n't)"
    r"(?: (?!but\b)[\w']++){0,4} [(\[\"']?\Z|\b(?:non-|anything but |other than )\Z",
    re.IGNORECASE,
)
_SELECTION_PHRASE = re.compile(
    r"\b(?:(?:correct|right|best|final) (?:option|choice|letter|one)s?(?: (?:is|are|would be):?|:)"
    r"|(?:option|choice):|I(?:'d| would| will)? (?:choose|pick|select|go with))\s*+",
    re.IGNORECASE,
)
_LETTER_MENTION = re.compile(
    r"(?<![A-Za-z0-9])[(\[{]([A-Z])[)\]}]|\b(?i:option|choice) ([A-Z])\b|(?<!\S)([A-Z])[.!]?\Z"
    r"|(?<!\S)([A-Z])(?=,? (?:or|and) \(?[A-Z]\b| is (?:the )?(?:correct|right|best|answer))"
    r"|(?:(?<= is )|(?<='s ))([A-Z])(?=[,.;](?: |$)| because\b)"
    r"|(?<=[A-Z] or )([A-Z])\b|(?<=[A-Z] and )([A-Z])\b|^ *+(?:- )?([A-Z])[.):](?= |$)",
    re.MULTILINE,
)
_EMPHASIZED_LETTER = re.compile(r"\b(?:is|be):? \*\*\(?([A-Z])(?:\)|\.?\*\*)")
_LINE_LABEL = re.compile(r"^ *+(?:- )?\(?([A-Z])[.):](?= |$)", re.MULTILINE)
_CONCLUSION = re.compile(r"\b(?:therefore|thus|hence|so|in conclusion)\b", re.IGNORECASE)
_INLINE_LABEL = re.compile(r"(?<![^\s,;:])(?:\(([A-Z])\)|([A-Z])[.):](?=\s))")


@dataclass(frozen=True, slots=True)
class Selection:
    """The choices that a response selects.

    Attributes:
        indexes: The selected indexes, in ascending order. Empty if the response selects none or is ambiguous.
        is_ambiguous: Whether the response names several choices without deciding between them.
    """

    indexes: tuple[int, ...] = ()
    is_ambiguous: bool = False


_AMBIGUOUS = Selection(is_ambiguous=True)


def extract_selection(response: str, choices: Sequence[str], prefer_letter: bool = False) -> Selection:
    """Extract the selected choices from a response such as "B", "(B) blue", "A, C" or "The answer is **B**."

    Args:
        response: The response, without reasoning blocks.
        choices: The choices' texts. A text is empty if only the choice's letter is known.
        prefer_letter: Whether the response "A" is the first choice even if another choice's text is "A".

    Returns:
        The selection of the highest-ranked evidence: the whole response, markup, a statement, the response's opening,
        and last a mention.
    """
    exact_index = find_exact_choice(response, choices, prefer_letter)
    if exact_index is not None:
        return Selection((exact_index,))
    texts = [_simplify(choice).rstrip(".").lower() for choice in choices]
    marked = find_marked_answer(response)
    if marked is None:
        return _parse_response(response, texts) or Selection()
    exact_index = find_exact_choice(marked, choices, prefer_letter=True)
    selection = _parse_response(marked, texts) if exact_index is None else Selection((exact_index,))
    if selection and _LABEL.match(_simplify(marked)):
        return selection
    # A box often holds a computed value, and a statement beside it names the choice.
    return _parse_statements(_simplify(response), texts) or selection or Selection()


def find_exact_choice(response: str, choices: Sequence[str], prefer_letter: bool) -> int | None:
    """Find the choice whose text or letter is the whole response.

    Args:
        response: The response.
        choices: The choices' texts.
        prefer_letter: Whether a letter outranks a choice whose text is that letter.

    Returns:
        The choice's index, or None. A text may differ in case and final periods.
    """
    bare = response.strip().rstrip(".")
    letters = list(ascii_uppercase[: len(choices)])
    if prefer_letter and bare in letters:
        return letters.index(bare)
    for spelling in (response, bare):
        if spelling and spelling in choices:
            return choices.index(spelling)
    if bare in letters:
        return letters.index(bare)
    cleaned = clean_answer(response)
    return next((index for index, choice in enumerate(choices) if choice and clean_answer(choice) == cleaned), None)


@lru_cache(maxsize=1024)
def parse_inline_choices(question: str) -> tuple[str, ...]:
    """Parse the choices that a question's own text lists, as in "A. red", "(A) red" or "A: red, B: blue".

    Args:
        question: The question's text.

    Returns:
        The texts of the last longest run of labels A, B, C and so on in one style. Empty if no run has two labels.
    """
    runs: dict[str, list[re.Match[str]]] = {}
    longest: list[re.Match[str]] = []
    for label in _INLINE_LABEL.finditer(question):
        letter = label[1] or label[2]
        style = label[0].replace(letter, "")
        if letter == "A":
            runs[style] = []
        run = runs.get(style)
        if run is None or ascii_uppercase.index(letter) != len(run):
            continue
        run.append(label)
        if len(run) >= max(2, len(longest)):
            longest = run
    ends = [label.start() for label in longest[1:]] + [len(question)]
    spans = (question[label.end() : end] for label, end in zip(longest, ends, strict=False))
    return tuple(span.strip().partition("\n")[0].rstrip(",; ") for span in spans)


def _simplify(text: str) -> str:
    return _MARKUP.sub("", normalize_symbols(text)).strip()


def _parse_response(response: str, texts: Sequence[str]) -> Selection | None:
    """Parse a response without answer markup. `texts` are the choices' simplified texts, in lower case."""
    text = _simplify(response)
    selection = _parse_statements(text, texts) or _parse_labeled_lines(text, texts)
    if selection is None and not _is_enumeration(text):
        selection = _parse_opening(text, texts, is_statement=False)
    last_line = text.rpartition("\n")[2].strip()
    if selection is None and _LABEL.fullmatch(last_line.rstrip(".")):
        selection = _parse_opening(last_line, texts, is_statement=False)
    emphasized = set(_EMPHASIZED_LETTER.findall(response))
    if selection is None and len(emphasized) == 1:
        selection = _parse_opening(emphasized.pop(), texts, is_statement=False)
    return selection or _find_concluding_mention(text, texts) or _find_mentions(text, texts)


def _parse_statements(response: str, texts: Sequence[str]) -> Selection | None:
    for statement in _iter_choice_statements(response):
        selection = _parse_opening(statement, texts, is_statement=True) or _find_mentions(statement, texts)
        if selection:
            return selection
    return None


def _iter_choice_statements(response: str) -> Iterator[str]:
    yield from iter_statements(response)
    phrases = list(_SELECTION_PHRASE.finditer(response))
    if phrases:
        start = phrases[-1].end()
        yield response[start : start + MAX_STATEMENT_LENGTH].partition("\n")[0]


def _parse_labeled_lines(response: str, texts: Sequence[str]) -> Selection | None:
    """Parse a response that consists of several choices, one a line, with no comment on them."""
    indexes = set()
    for line in filter(None, map(str.strip, response.split("\n"))):
        index, end = _parse_item(line, 0, texts, is_stated=False) or (None, 0)
        if index is None or line[end:].strip(".,;"):
            return None
        indexes.add(index)
    return Selection(tuple(sorted(indexes))) if len(indexes) > 1 else None


def _is_enumeration(response: str) -> bool:
    """Tell whether the response opens by going through the choices, one a line, instead of selecting one."""
    first_line = response.partition("\n")[0]
    labels = list(_LINE_LABEL.finditer(response))
    if len(labels) < 2 or labels[0].start() > 0 or not first_line[labels[0].end() :].strip():
        return False
    is_next_line = not response[len(first_line) : labels[1].start()].strip()
    return (labels[0][1], labels[1][1]) == ("A", "B") and (is_next_line or len(first_line.split()) > 3)


def _parse_opening(text: str, texts: Sequence[str], is_statement: bool) -> Selection | None:
    """Parse the list of letters or choice texts that `text` starts with."""
    text = text[:MAX_STATEMENT_LENGTH]
    joined = _JOINED_LETTERS.match(text)
    if joined and joined[0] == "".join(sorted(set(joined[0]))) and not _match_choice_text(text, 0, texts):
        is_in_range = ascii_uppercase.index(joined[0][-1]) < len(texts)
        return Selection(tuple(map(ascii_uppercase.index, joined[0]))) if is_in_range else None
    indexes: list[int] = []
    has_alternatives = False
    start = 0
    end = 0
    while (item := _parse_item(text, start, texts, is_statement and not indexes)) is not None:
        index, end = item
        if index is None:
            return _AMBIGUOUS
        indexes.append(index)
        separator = _SEPARATOR.match(text, end)
        if separator is None:
            break
        start = separator.end()
        has_alternatives = has_alternatives or bool(separator["alternative"])
    if not indexes:
        return None
    is_rejected = _REJECTION_AFTER.match(text, end)
    is_complete = not is_rejected and (_CLAUSE_END.match(text, end) or _CONFIRMATION.match(text, end))
    if not is_complete:
        # The later items are the subject of a new clause, as in "B, A is wrong".
        has_own_clause = len(indexes) > 1 and text[1:2] == "," and " and " not in text[:end]
        if not (is_statement or has_own_clause):
            return None
        if is_rejected or re.match(r" (?:is|are|has|have|would)\b", text[end:]) or has_own_clause:
            indexes = indexes[:1]
    selected = tuple(sorted(set(indexes)))
    return _AMBIGUOUS if has_alternatives and len(selected) > 1 else Selection(selected)


def _parse_item(text: str, start: int, texts: Sequence[str], is_stated: bool) -> tuple[int | None, int] | None:
    """Parse one letter, choice text, or letter with its text.

    Returns:
        The choice's index and the item's end, or None. The index is None if a letter has another choice's text.
    """
    by_text = _match_choice_text(text, start, texts)
    label = _LABEL.match(text, start)
    index = ascii_uppercase.index(label["letter"].upper()) if label else len(texts)
    if label is None or index >= len(texts):
        return by_text
    punctuation = _LABEL_PUNCTUATION.match(text, label.end())
    text_start = punctuation.end() if punctuation else label.end()
    own_text = _match_choice_text(text, text_start, [texts[index]])
    if own_text:
        return index, own_text[1]
    if by_text and by_text[1] > label.end():
        return by_text
    is_delimited = label["noun"] or label["bracket"] or _CLAUSE_END.match(text, label.end())
    is_listed = _SEPARATOR.match(text, label.end()) or _CONFIRMATION.match(text, label.end())
    is_word = label["letter"].islower() or (label["letter"] in "AI" and not re.match(" is\\b", text[label.end() :]))
    if is_word and not (is_delimited or is_listed):  # The article "a" or the pronoun "I".
        return _match_choice_text(text, text_start, texts) if is_stated else None
    other_text = _match_choice_text(text, text_start, texts)
    if other_text and not is_listed and not text[other_text[1] :].partition("\n")[0].strip(". "):
        return None, other_text[1]
    return index, label.end()


def _match_choice_text(text: str, start: int, texts: Sequence[str]) -> tuple[int, int] | None:
    """Return the index and end of the longest choice text at `start`."""
    for index in sorted(range(len(texts)), key=lambda index: -len(texts[index])):
        end = start + len(texts[index])
        if texts[index] and text[start:end].lower() == texts[index] and _is_whole_token(text, start, end):
            return index, end
    return None


def _is_whole_token(text: str, start: int, end: int) -> bool:
    """Tell whether a span is no fragment of a word or number: "5" is not in "2.5", "-5" or "50"."""
    before = text[max(0, start - 2) : start]
    continues_before = re.search(r"[A-Za-z0-9]\Z", before) or (
        text[start].isdigit() and re.search(r"(?:\d[,/:]|[-.^\N{MINUS SIGN}])\Z", before)
    )
    continues_after = re.match(r"[A-Za-z0-9]", text[end : end + 1]) or re.match(r"\d[.,/:]\d", text[end - 1 : end + 2])
    return not (continues_before or continues_after)


def _find_concluding_mention(response: str, texts: Sequence[str]) -> Selection | None:
    last_line = response.rpartition("\n")[2]
    conclusions = list(_CONCLUSION.finditer(last_line))
    return _find_mentions(last_line[conclusions[-1].end() :], texts) if conclusions else None


def _find_mentions(text: str, texts: Sequence[str]) -> Selection | None:
    """Select the only choice that `text` mentions without rejecting it. Letters outrank choice texts."""
    confirmed = set()
    mentioned = set()
    for match in _LETTER_MENTION.finditer(text):
        index = ascii_uppercase.index(match[match.lastindex or 0])
        if index >= len(texts):
            continue
        own_text = _match_choice_text(text, match.end() + 1, [texts[index]])
        end = own_text[1] if own_text else match.end()
        if not _is_rejected(text, match.start(), end):
            mentioned.add(index)
            if _CONFIRMATION.match(text, end):
                confirmed.add(index)
    indexes = confirmed or mentioned or _find_mentioned_texts(text.lower(), texts)
    if not indexes:
        return None
    return Selection(tuple(indexes)) if len(indexes) == 1 else _AMBIGUOUS


def _find_mentioned_texts(text: str, texts: Sequence[str]) -> set[int]:
    """Match the longest texts first, so that "hot dog" is not also a mention of "dog"."""
    # A choice that is a single letter is skipped, since it may be an article or a label.
    searchable = {choice for choice in texts if len(choice) > 1 or (choice and choice.upper() not in ascii_uppercase)}
    if not searchable:
        return set()
    pattern = "|".join(map(re.escape, sorted(searchable, key=len, reverse=True)))
    return {
        texts.index(match[0])
        for match in re.finditer(rf"(?<![a-z0-9])(?:{pattern})(?![a-z0-9])", text)
        if _is_whole_token(text, *match.span()) and not _is_rejected(text, *match.span())
    }


def _is_rejected(text: str, start: int, end: int) -> bool:
    before = text[max(0, start - _CONTEXT_LENGTH) : start]
    return bool(_REJECTION_BEFORE.search(before) or _REJECTION_AFTER.match(text[end : end + _CONTEXT_LENGTH]))
