"""Validate the text of an expanded question. Each function returns a rejection reason, or None."""

from collections import Counter

import dspy

from hopscope.generation import rejection_reasons
from hopscope.generation.checker_queries import ask_checker
from hopscope.heuristics.english.word_lists import PREPOSITIONS, STOP_WORDS
from hopscope.heuristics.english.words import add_indefinite_article, contains_phrase, select_copula
from hopscope.heuristics.response_matching import get_confidence, is_confident_no, matches_any_answer
from hopscope.tasks.stemming import split_words, stem_phrase

MAX_DESCRIPTION_WORDS = 9
_MIN_ENTITY_PROBABILITY = 0.5  # below this, all other names together are more likely


def validate_rewrite(rewrite: str, original: str, answer: str, entity: str, source_text: str) -> str | None:
    """Check that a rewrite replaces an entity with a description from an article, and changes nothing else.

    Args:
        rewrite: The expanded question.
        original: The original question.
        answer: Their answer.
        entity: The phrase that must be replaced.
        source_text: The article text that the model was given.

    Returns:
        The rejection reason, or None.
    """
    if contains_phrase(rewrite, entity):
        return rejection_reasons.ENTITY_STILL_NAMED

    added_stems = Counter(stem_phrase(rewrite)) - Counter(stem_phrase(original))
    added_content = added_stems.keys() - STOP_WORDS
    quoted_content = added_content & set(stem_phrase(source_text))
    if not added_content or len(quoted_content) < len(added_content) / 2:  # the other half may be a paraphrase
        return rejection_reasons.DESCRIPTION_NOT_FROM_ARTICLE

    required_stems = set(stem_phrase(original)) - STOP_WORDS - set(stem_phrase(entity))
    required_prepositions = PREPOSITIONS & set(split_words(original.lower()))
    has_all_stems = required_stems <= set(stem_phrase(rewrite))
    has_all_prepositions = required_prepositions <= set(split_words(rewrite.lower()))
    if not has_all_stems or not has_all_prepositions:
        return rejection_reasons.CONTENT_DROPPED

    description_length = len(split_words(rewrite)) - len(split_words(original)) + len(split_words(entity))
    if description_length > MAX_DESCRIPTION_WORDS:
        return rejection_reasons.DESCRIPTION_TOO_LONG

    # Only an added mention counts, because an either/or question already contains its answer.
    answer_stems = stem_phrase(answer)
    if answer_stems and answer_stems[-1] in added_stems:
        return rejection_reasons.ANSWER_LEAKED
    return None


def build_naming_question(description: str) -> str:
    """Return the question that resolves `description`, a noun phrase without an article, to its entity."""
    return f"What do you call the {description}?"


def validate_description(description: str, entity: str, image: dspy.Image | None, checker: dspy.Module) -> str | None:
    """Check that a description identifies its entity, and no other object in the image.

    Args:
        description: The noun phrase that replaces the entity, without an article.
        entity: The original noun phrase.
        image: An image that contains the entity, or None to check only the meaning of the description.
        checker: The program that answers the validation questions.

    Returns:
        The rejection reason, or None.
    """
    name_prediction = ask_checker(checker, image, build_naming_question(description))
    if not matches_any_answer(name_prediction.answer, [entity]):
        return rejection_reasons.ENTITY_NOT_RECOVERED
    if get_confidence(name_prediction) < _MIN_ENTITY_PROBABILITY:
        return rejection_reasons.AMBIGUOUS_DESCRIPTION
    if image is None:
        return None

    sense_question = f"{select_copula(entity).capitalize()} the {entity} {add_indefinite_article(description)}?"
    if matches_any_answer(ask_checker(checker, image, sense_question).answer, ["no"]):
        return rejection_reasons.DESCRIPTION_CONTRADICTS_IMAGE
    uniqueness_question = (
        f'Would everyone who sees this picture take "the {description}" to mean the {entity}, and nothing else?'
    )
    if is_confident_no(ask_checker(checker, image, uniqueness_question)):
        return rejection_reasons.AMBIGUOUS_DESCRIPTION
    return None
