"""Decide by rules of English whether an answer means a gold one, and whether a question gives its answer away.

A diagnosis uses these rules. No metric does.
"""

from hopscope.heuristics.english.name_matching import is_kind_of
from hopscope.heuristics.english.properties import ATTRIBUTE_SYNONYMS
from hopscope.heuristics.english.word_lists import parse_word_set
from hopscope.heuristics.english.words import contains_phrase
from hopscope.tasks.normalization import normalize_text
from hopscope.tasks.stemming import stem_word

YES_AND_NO = ("yes", "no")
_FILLER_WORDS = parse_word_set("be it its they he she there in on at to of made")
_LOGICAL_WORDS = parse_word_set("no not isnt arent neither nor or and but without")


def is_equivalent_answer(answer: str, gold: str, question: str) -> bool:
    """Tell whether `answer` means `gold`.

    Args:
        answer: A short answer, or a sentence.
        gold: The gold answer.
        question: The question, whose words a sentence may repeat.

    Returns:
        True for another spelling or inflection, a synonym, a more specific noun phrase ("young woman" for "person"),
        and a sentence that adds only words of the question ("The cup is red"). False for a less specific answer, a
        negation and a list.
    """
    answer_text = normalize_text(answer)
    gold_text = normalize_text(gold)
    if answer_text == gold_text:
        return True
    answer_stems = _list_stems(answer_text)
    gold_stems = _list_stems(gold_text)
    added_stems = set(answer_stems) - set(gold_stems)
    if gold_text == "no" or "," in answer or added_stems & _LOGICAL_WORDS:
        return False
    if gold_text == "yes":  # "cow" for "Is there a giraffe or a cow?"
        return has_alternatives(question) and contains_phrase(question, answer_text)
    contains_gold = f" {' '.join(gold_stems)} " in f" {' '.join(answer_stems)} "
    if contains_gold and added_stems <= _FILLER_WORDS.union(_list_stems(normalize_text(question))):
        return True
    has_only_words = f"{answer_text}{gold_text}".replace(" ", "").isalpha()  # `is_kind_of` ignores signs
    return has_only_words and is_kind_of(answer_text, gold_text)


def has_alternatives(question: str) -> bool:
    """Tell whether `question` has the form "A or B?", and so names its answer without giving it away."""
    return "or" in normalize_text(question).split()


def leaks_answer(question: str, answer: str) -> bool:
    """Tell whether `question` contains `answer` in any inflection, other than as one of several alternatives."""
    answer_text = normalize_text(answer)
    if answer_text in YES_AND_NO or has_alternatives(question):
        return False
    if not answer_text.isascii():  # some scripts have no spaces between words
        return answer_text in normalize_text(question)
    return contains_phrase(normalize_text(question), answer_text)


def _list_stems(normalized_text: str) -> list[str]:
    return [stem_word(ATTRIBUTE_SYNONYMS.get(word, word)) for word in normalized_text.split()]
