"""Validate a generated question: its text by rules, and its truth by the checker, which never has to solve it.

Each function returns a rejection reason, or None.
"""

from collections import Counter

import dspy

from hopscope.core.chains import NAME, NAME_WITHOUT_CATEGORY
from hopscope.generation import rejection_reasons
from hopscope.generation.checker_queries import ask_checker
from hopscope.generation.question_spec import QuestionSpec
from hopscope.generation.relations import RelationKind, classify_relation
from hopscope.heuristics.english.word_lists import STOP_WORDS
from hopscope.heuristics.english.words import contains_phrase, select_copula
from hopscope.heuristics.response_matching import is_confident_no, matches_any_answer
from hopscope.tasks.stemming import stem_phrase


def validate_wording(question: str, spec: QuestionSpec) -> str | None:
    """Check that a question expresses its spec. Any style passes that has the spec's words, in any order and form.

    Args:
        question: The generated text.
        spec: What it must ask.

    Returns:
        The rejection reason, or None.
    """
    if contains_phrase(question, spec.answer):
        return rejection_reasons.ANSWER_LEAKED
    required_stems = _count_required_stems(spec)
    question_stems = Counter(stem_phrase(question))
    if not required_stems <= question_stems:
        return rejection_reasons.LINK_OMITTED
    hidden_stems = [stem for name in spec.hidden_names for stem in stem_phrase(name)[-1:]]
    if any(question_stems[stem] > required_stems[stem] for stem in hidden_stems):
        return rejection_reasons.HIDDEN_NAME_LEAKED
    if _has_reversed_link(question, spec):
        return rejection_reasons.LINK_REVERSED
    return None


def review_question(
    question: str, spec: QuestionSpec, image: dspy.Image, checker: dspy.Module, shortcut_free: bool
) -> str | None:
    """Ask the checker whether each link is true, and whether the answer is the only one. Only a confident no rejects.

    Args:
        question: The generated text.
        spec: What it asks.
        image: Its image.
        checker: The program that answers the validation questions.
        shortcut_free: Whether to also check that the question needs the image and its last hop.

    Returns:
        The rejection reason, or None.
    """
    reviews = [
        (
            f"{select_copula(subject).capitalize()} the {subject} {relation} the {target}?",
            rejection_reasons.LINK_NOT_VISIBLE,
        )
        for subject, relation, target in spec.record_fields["chain"]
        if classify_relation(relation) is not RelationKind.HORIZONTAL  # the boxes establish these
    ]
    context = f'Someone was asked "{question}"'
    answer_review = (
        f'{context} and said "{spec.answer}". Does each description in that question fit exactly one thing in the '
        "picture, and is the answer clearly right, so that nobody could argue for another?"
    )
    reviews.append((answer_review, rejection_reasons.DISPUTABLE_ANSWER))
    if shortcut_free:
        if matches_any_answer(ask_checker(checker, None, question).answer, [spec.answer]):
            return rejection_reasons.ANSWERED_WITHOUT_IMAGE
        last_hop_review = (
            f"{context} If its words about the {spec.chain.links[-1].name} were left out, "
            "could it be about something else in the picture, with another answer?"
        )
        reviews.append((last_hop_review, rejection_reasons.LAST_HOP_REDUNDANT))
    return next((reason for review, reason in reviews if is_confident_no(ask_checker(checker, image, review))), None)


def _count_required_stems(spec: QuestionSpec) -> Counter[str]:
    """Count the word stems that a question must contain. Two links with the same predicate require it twice."""
    required_stems: Counter[str] = Counter()
    if spec.query not in (NAME, NAME_WITHOUT_CATEGORY):
        required_stems.update(stem_phrase(spec.chain.head))
    for link in spec.chain.links:
        stems = stem_phrase(link.relation)
        required_stems.update([stem for stem in stems if stem not in STOP_WORDS] or stems)
        required_stems.update(stem_phrase(link.name))
    return required_stems


def _has_reversed_link(question: str, spec: QuestionSpec) -> bool:
    """Check for a swapped subject and object, as in "the horse riding the man"."""
    triplets = spec.chain.to_triplets()
    correct_links = [f"{relation} {object_name}" for _, relation, object_name in triplets]
    reversed_links = [f"{relation} {subject_name}" for subject_name, relation, _ in triplets]
    return any(
        contains_phrase(question, link) and not any(contains_phrase(correct, link) for correct in correct_links)
        for link in reversed_links
    )
