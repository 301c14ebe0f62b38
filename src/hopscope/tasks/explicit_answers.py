"""Find the answer that a response marks explicitly: in answer tags, in `\\boxed{}`, or in a statement.

Every scan is linear in the length of the response.
"""

import re
from collections import deque
from collections.abc import Iterator

MAX_STATEMENTS = 32  # Only the last statements of a response are candidates.
MAX_STATEMENT_LENGTH = 2000  # characters
_CONTEXT_LENGTH = 80  # characters before a statement that are searched for a qualifier

_TAG = re.compile(
    r"(?P<opening><(?:final_)?answer>|<\|begin_of_(?:box|solution)\|>)"
    r"|</(?:final_)?answer>|<\|end_of_(?:box|solution)\|>",
    re.IGNORECASE,
)
_BOX_TOKEN = re.compile(r"\\(?:boxed|fbox) ?\{|[{}]")
_BOX_JOINER = re.compile(r"[\s$,]*+(and|or)?[\s$]*+")
_LATEX_TEXT = re.compile(r"\\(?:text|textbf|textrm|mathrm|mathbf)\{([^{}]*+)\}")
_LATEX_SPACE = re.compile(r"\\[,;! ]")
_STATEMENT = re.compile(
    r"(?:\b(?P<final>final )?answers?(?:\s?\(s\))?[*_\"]{0,3} ?(?P<label>[:=\N{FULLWIDTH COLON}])"
    r"|\b(?:(?P<final_phrase>final )|(?:the|my|our|correct|right|best) |^)answers?"
    r"(?: to (?:the|this|your) [a-z]{1,20}| here)? (?:is|are|would be|should be|must be)\b"
    r"(?:,? (?:therefore|thus|(?:most )?(?:likely|probably)|definitely|clearly|certainly|indeed),?(?= ))?[*_]{0,2}:?"
    r"|^#{1,6} (?P<final_heading>final )?answer$"
    r"|答案[是为:\N{FULLWIDTH COLON}]{1,2})",
    re.IGNORECASE | re.MULTILINE,
)
# A statement in a conditional or negated clause is not the response's answer.
_QUALIFIED_CLAUSE = re.compile(
    r"(?:\b(?:if|whether|unless|suppose|assume|assuming|might|may|could|not|cannot)\b|n't\b)"
    r"(?:(?! but | so )[^.,;:!?\n])*+\Z"
    r"|\b(?:wrong|incorrect) \Z",
    re.IGNORECASE,
)
# "The answer is based on ..." describes the answer, and does not give it.
_DESCRIPTION = re.compile(
    r"(?:not|neither|based|supported|derived|obtained|found|given|confirmed|as follows|because)\b", re.IGNORECASE
)
_LEADING_SPACE = re.compile(r"(?:[*_]{1,2}(?=\s)|\s|\\\[|\$\$(?=\s))*+")
_DELIMITED = re.compile(r"\*\*([^*]++)\*\*|\"([^\"]++)\"|“([^”]++)”|`([^`]++)`|\$([^$]++)\$(?!\d)|\\\((.+?)\\\)")
_CONTINUATION = re.compile(r",? (?:and|or) |, [*\"“`$]")
_EXPLANATION = re.compile(
    r",? (?:because|since|as (?:it|they|there|shown|seen))\b"
    r"|, (?:as|which|not|but|so|given|based|although|though|it|they|there)\b|; | \(| ?—| - (?=[^\W\d]{2})|。",
    re.IGNORECASE,
)
_SENTENCE_END = re.compile(r"(?<!\S)(\S+?)[.!] +(?=(\S+))")
_ABBREVIATION = re.compile(r"(?:[a-z]\.)*[a-z]|mrs?|ms|dr|st|mt|jr|sr|vs|inc|co|ltd|prof|fig|approx", re.IGNORECASE)
_SENTENCE_OPENER = re.compile(r"(?:The|It|This|That|These|There|They|I|We|You|Because|Since|As|However|Note)\b")


def extract_explicit_answer(response: str) -> str | None:
    """Extract an open-ended answer that the response marks or states.

    Args:
        response: The response, without reasoning blocks.

    Returns:
        The answer without its markup and without a following explanation, or None if there is no explicit answer.
    """
    marked = find_marked_answer(response)
    statement = next(iter_statements(response if marked is None else marked), None)
    if statement is not None:
        return _remove_explanation(statement)
    return None if marked is None else _unwrap(marked)


def find_marked_answer(response: str) -> str | None:
    """Return the content of the last answer tag or `\\boxed{}` in `response`, or None if it has neither."""
    tagged = _find_tagged_text(response)
    boxed = _find_boxed_text(tagged or response)
    return boxed or tagged


def iter_statements(response: str) -> Iterator[str]:
    """Iterate over the answers that a response states, as in "Answer: B" or "The answer is B".

    Args:
        response: The response, without reasoning blocks.

    Yields:
        The rest of each statement's line. A "final answer" comes first, then an "Answer:" label, then a sentence.
        Within each of these ranks the last statement comes first, since a model may correct itself.
    """
    matches = deque(_STATEMENT.finditer(response), maxlen=MAX_STATEMENTS)
    for match in sorted(matches, key=_rank_statement, reverse=True):
        context = response[max(0, match.start() - _CONTEXT_LENGTH) : match.start()]
        following = response[match.end() : match.end() + MAX_STATEMENT_LENGTH]
        line = _LEADING_SPACE.sub("", following, count=1).partition("\n")[0].strip()
        if not line or _QUALIFIED_CLAUSE.search(context):
            continue
        if match["label"] or not _DESCRIPTION.match(line):
            yield line


def _rank_statement(match: re.Match[str]) -> tuple[bool, bool, int]:
    is_final = bool(match["final"] or match["final_phrase"] or match["final_heading"])
    return is_final, not is_final and bool(match["label"]), match.start()


def _find_tagged_text(response: str) -> str | None:
    """Return the last non-empty content of an answer tag. A truncated response may lack the closing tag."""
    content = None
    start = None
    for tag in _TAG.finditer(response):
        if tag["opening"]:
            start = tag.end()
        elif start is not None:
            content = response[start : tag.start()].strip() or content
            start = None
    if content is None and start is not None:
        return response[start:].strip() or None
    return content


def _find_boxed_text(response: str) -> str | None:
    """Return the content of the last box, together with boxes that only "and", "or" or a comma separates from it."""
    parts: list[str] = []
    previous_end = 0
    depth = 0
    opening = None
    for token in _BOX_TOKEN.finditer(response):
        if opening is None:
            if len(token[0]) > 1:
                opening = token
                depth = 1
            continue
        depth += -1 if token[0] == "}" else 1
        if depth:
            continue
        content = response[opening.end() : token.start()].strip()
        joiner = _BOX_JOINER.fullmatch(response, previous_end, opening.start())
        if content and parts and joiner and content != parts[-1]:
            parts += [" or " if joiner[1] == "or" else ", ", content]
        elif content:
            parts = [content]
        previous_end = token.end()
        opening = None
    return _remove_latex_markup("".join(parts)) or None


def _remove_latex_markup(text: str) -> str:
    text = _LATEX_SPACE.sub(" ", _LATEX_TEXT.sub(r"\1", text))
    return " ".join(text.replace("\\%", "%").replace("\\$", "$").replace("{,}", ",").split())


def _unwrap(text: str) -> str:
    """Remove the emphasis, quotes or math delimiters around all of `text`."""
    delimited = _DELIMITED.match(text)
    if delimited and not text[delimited.end() :].strip(". "):
        return _get_delimited_content(delimited)
    return text


def _get_delimited_content(delimited: re.Match[str]) -> str:
    return _remove_latex_markup(next(group for group in delimited.groups() if group))


def _remove_explanation(statement: str) -> str:
    delimited = _DELIMITED.match(statement)
    if delimited and not _CONTINUATION.match(statement, delimited.end()):
        return _get_delimited_content(delimited)
    explanation = _EXPLANATION.search(statement, 1)
    answer = statement[: explanation.start()] if explanation else statement
    answer = answer.replace("**", "")
    for boundary in _SENTENCE_END.finditer(answer):
        if _is_sentence_end(boundary):
            return answer[: boundary.end(1)]
    return answer.strip() or statement


def _is_sentence_end(boundary: re.Match[str]) -> bool:
    """Tell a sentence's final period from that of "St. Louis", "John F. Kennedy" and "No. 5"."""
    word, next_word = boundary.groups()
    if word.lower() == "no":
        return not next_word[0].isdigit()
    is_whole_answer = boundary.start() == 0 and len(word) == 1
    return is_whole_answer or not _ABBREVIATION.fullmatch(word) or bool(_SENTENCE_OPENER.match(next_word))
