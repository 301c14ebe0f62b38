"""Infer the possible answers of an open question from its wording: a side, a scale's two ends, or a word list."""

import re

from hopscope.heuristics.best.claims import IMAGE_PHRASE, AlternativeClaim, SideClaim, normalize_question
from hopscope.heuristics.english.properties import HOUSEHOLD_NAMES_BY_KIND, SCALES, VALUES_BY_PROPERTY
from hopscope.heuristics.english.words import pluralize
from hopscope.tasks.stemming import stem_phrase

_SIDE = r"(?:(?:on|in|at|to) )?the (?:left|right)(?: side| part)?"
_EITHER_SIDE = rf"{_SIDE}(?: of)? or {_SIDE}"
_IN_IMAGE = rf"(?: (?:of|in) {IMAGE_PHRASE})?"
_WHICH_SIDE = rf"(?:on |in )?which (?:side|part){_IN_IMAGE} (?:is|are)"
_SIDE_QUESTIONS = (
    rf"(?:{_WHICH_SIDE}|where{_IN_IMAGE} (?:is|are)) (?P<entity>.+?)(?: on| in)?, {_EITHER_SIDE}{_IN_IMAGE}",
    rf"(?:is|are) (?P<entity>.+?) {_EITHER_SIDE}{_IN_IMAGE}",
    rf"(?:is|are) (?P<entity>.+?) {_EITHER_SIDE} of (?P<reference>.+)",
    rf"(?=on |in |.* (?:on|in)$){_WHICH_SIDE} (?P<entity>[^,]+?)(?: on| in)?",
)
_MATERIAL_QUESTION = (
    r"^what (?:is|are) (?!.* (?:that|which) (?:is|are) made of$).* made of$|^what makes up |^what was used to make"
)
_WH_PHRASE = r"\b(?:what|which)(?: is| are)?(?: the name of)?(?: the| this| that)?(?: \w+ of)?(?: the)?"


def parse_side_question(question: str) -> SideClaim | None:
    """Return the claim that the answer is "left" if the answer must be left or right, else None."""
    text = normalize_question(question)
    for pattern in _SIDE_QUESTIONS:
        match = re.fullmatch(pattern, text)
        if match and " or " not in match["entity"]:
            return SideClaim(match["entity"], "left", match.groupdict().get("reference"))
    return None


def parse_scale_question(question: str) -> AlternativeClaim | None:
    """Return the claim "tall, not short" for "How tall is ...?" or "What is the height of ...?"; likewise any scale."""
    text = normalize_question(question).replace("how big", "how large")
    for name, high, low in SCALES:
        if re.search(rf"^how (?:{high}|{low}) (?:is|are)\b|\b(?:what|which) (?:is the )?{name}\b", text):
            return AlternativeClaim(f"{question} Is it", high, low)
    return None


def parse_shared_property_question(question: str) -> tuple[str, str] | None:
    """Return the two entities of a question such as "What do the cup and the plate have in common?", else None."""
    text = normalize_question(question)
    match = re.fullmatch("what do (?:both )?(the .+) and (the .+) have in common", text)
    match = match or re.fullmatch("what is common to (the .+) and (the .+)", text)
    return (match[1], match[2]) if match else None


def list_common_answers(question: str) -> list[str]:
    """List the common materials, shapes or household objects that the question asks for, except those it mentions."""
    text = normalize_question(question)
    question_stems = set(stem_phrase(text))
    return [answer for answer in _get_answer_vocabulary(text) if not question_stems.issuperset(stem_phrase(answer))]


def _get_answer_vocabulary(text: str) -> tuple[str, ...]:
    if re.search(_MATERIAL_QUESTION, text):
        return VALUES_BY_PROPERTY["material"]
    match = re.search(rf"{_WH_PHRASE} (material|shape)\b", text)
    if match:
        return VALUES_BY_PROPERTY[match[1]]
    match = re.search(rf"{_WH_PHRASE}(?: \w+)?? ({'|'.join(HOUSEHOLD_NAMES_BY_KIND)})(s?)\b", text)
    if not match:
        return ()
    names = HOUSEHOLD_NAMES_BY_KIND[match[1]]
    is_plural = match[2] or re.search(r"\b(?:pieces|items) of", match[0])
    return tuple(map(pluralize, names)) if is_plural else names
