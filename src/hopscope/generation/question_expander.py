"""Rewrite one question by replacing a bridge entity with its description from an article, and validate the result."""

import random
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import dspy

from hopscope.core.sample import Sample
from hopscope.core.steps import QuestionStep
from hopscope.data.image_file import ImageFile
from hopscope.generation import rejection_reasons
from hopscope.generation.articles import Article
from hopscope.generation.question_sets import build_base_record
from hopscope.generation.text_validation import (
    MAX_DESCRIPTION_WORDS,
    build_naming_question,
    validate_description,
    validate_rewrite,
)
from hopscope.heuristics.bridge_entities import has_ambiguous_attachment, substitute_description
from hopscope.heuristics.definitions import extract_definition
from hopscope.heuristics.english.words import add_indefinite_article, select_copula
from hopscope.programs.checker import Checker
from hopscope.programs.ktprompt import KtPrompt
from hopscope.runtime.run_directory import ResultRow
from hopscope.tasks.benchmarks.gqa import RESERVED_KEYS
from hopscope.tasks.gold_steps import serialize_step

_MAX_DESCRIPTIONS_PER_ARTICLE = 3


class _RewriteSource(NamedTuple):
    """The `text` from which the model takes a description of `entity`."""

    entity: str
    article_title: str
    text: str


@dataclass(frozen=True)
class QuestionExpander:
    """Adds one hop to a question. It is picklable, so that Ray workers can call `expand_row`.

    Attributes:
        program: The `ExpandQuestion` program.
        checker: The program that answers the validation questions.
        fluency_checker: The program that rates fluency.
        path_finder: The program that counts the hops of a question and of its rewrite.
        articles: By sample id and then by bridge entity, the article for each of the entity's senses.
        original_steps: By sample id, the steps of each question that has any.
        seed: The seed for the order in which entities are tried.
        metric: The data set's default metric.
    """

    program: dspy.Module
    checker: dspy.Module
    fluency_checker: Checker
    path_finder: KtPrompt
    articles: dict[str, dict[str, list[Article]]]
    original_steps: dict[str, tuple[QuestionStep, ...]]
    seed: int
    metric: Any

    def expand_row(self, sample: Sample, image: ImageFile | list[ImageFile] | None) -> ResultRow:
        """Try each entity and description until a rewrite passes validation.

        Args:
            sample: The original question.
            image: Its images, or None to skip the checker's validation of the description.

        Returns:
            A row with the rewrites `tried`, the rejection reasons in `faults`, and a `record` if one passed.
        """
        reasons: list[str] = []
        rewrites: list[str] = []
        row: ResultRow = {"id": sample.id, "question": sample.question, "faults": reasons, "tried": rewrites}
        for source in self._iter_sources(sample):
            rewrite = self.program(
                question=sample.question, answer=str(sample.answer), captions=source.text, entity=source.entity
            ).complex_question
            if rewrite in rewrites:
                continue
            rewrites.append(rewrite)
            description = _extract_description(sample.question, rewrite)
            reason = self._validate(rewrite, description, sample, source, image)
            if reason is None:
                row["record"] = self._build_record(rewrite, description, sample, source)
                break
            reasons.append(reason)
        return row

    def _iter_sources(self, sample: Sample) -> Iterator[_RewriteSource]:
        """Yield, for each entity and article, a sentence for each short description and then the whole definition."""
        articles_by_entity = self.articles[sample.id]
        entities = list(articles_by_entity)
        random.Random(f"{self.seed} {sample.id}").shuffle(entities)
        for entity in entities:
            for article in articles_by_entity[entity]:
                definition = extract_definition(article.title, article.text)
                phrases = dict.fromkeys(description.format_phrase() for description in definition.descriptions)
                usable_phrases = [phrase for phrase in phrases if _is_usable(phrase, entity, sample.question)]
                for phrase in usable_phrases[:_MAX_DESCRIPTIONS_PER_ARTICLE]:
                    sentence = f"The {entity} {select_copula(entity)} {add_indefinite_article(phrase)}."
                    yield _RewriteSource(entity, article.title, sentence)
                yield _RewriteSource(entity, article.title, definition.text)

    def _validate(
        self,
        rewrite: str,
        description: str,
        sample: Sample,
        source: _RewriteSource,
        image: ImageFile | list[ImageFile] | None,
    ) -> str | None:
        reason = validate_rewrite(rewrite, sample.question, str(sample.answer), source.entity, source.text)
        if reason:
            return reason
        if has_ambiguous_attachment(rewrite, description):
            return rejection_reasons.AMBIGUOUS_ATTACHMENT
        if not self.fluency_checker.is_fluent(rewrite):
            return rejection_reasons.NOT_FLUENT
        if not image:
            return None
        entity_image = image if _is_presupposed(source.entity, sample.question) else None
        return validate_description(description, source.entity, entity_image, self.checker)

    def _build_record(self, rewrite: str, description: str, sample: Sample, source: _RewriteSource) -> dict[str, Any]:
        answer = str(sample.answer)
        # Both questions are measured alike, so that a difference between KtPrompt and gold hops is no increase.
        measured_hops = len(self.path_finder(question=sample.question, answer=answer).path)
        hop_increase = len(self.path_finder(question=rewrite, answer=answer).path) - measured_hops
        original_hops = measured_hops if sample.hops is None else sample.hops
        original_steps = self.original_steps.get(sample.id) or [_build_whole_question_step(sample)]
        steps = [_build_bridge_step(description, source.entity, sample.question), *original_steps]
        return {
            **_copy_sample_fields(sample, self.metric),
            **build_base_record(rewrite, answer, sample.image),
            "isBalanced": sample.counted,
            "hops": original_hops + max(hop_increase, 0),  # a rewrite keeps every relation of its original
            "hopIncrease": hop_increase,
            "steps": [serialize_step(step) for step in steps],
            "ladder": [{"question": sample.question, "answer": answer}],
            "original": {"question": sample.question, "hops": original_hops},
            "bridge": {
                "entity": source.entity,
                "description": description,
                "article": source.article_title,
                "text": source.text,
            },
        }


def _build_bridge_step(description: str, entity: str, original_question: str) -> QuestionStep:
    return QuestionStep(
        question=build_naming_question(description),
        answer=entity,
        relation="name",
        type="beyond-visual",
        remaining_question=original_question,
    )


def _build_whole_question_step(sample: Sample) -> QuestionStep:
    other_answers = tuple(answer for answer in dict.fromkeys(sample.answers) if answer != sample.answer)
    return QuestionStep(sample.question, sample.answer, other_answers=other_answers)


def _is_usable(description: str, entity: str, question: str) -> bool:
    if len(description.split()) > MAX_DESCRIPTION_WORDS:
        return False
    return not has_ambiguous_attachment(substitute_description(question, entity, description), description)


def _is_presupposed(entity: str, question: str) -> bool:
    """Check for a definite mention of `entity`. "Is there a cart?" may be asked about an image without one."""
    pattern = rf"\b(?:the|this|that|these|those) (?:\w+ ){{0,2}}{re.escape(entity)}"
    return re.search(pattern, question, re.IGNORECASE) is not None


def _extract_description(original: str, rewrite: str) -> str:
    """Return `rewrite` without the prefix and suffix that it shares with `original`, and without a leading article."""
    token_pattern = r"[\w'-]+|[^\w\s?]"
    original_tokens = re.findall(token_pattern, original)
    rewrite_tokens = re.findall(token_pattern, rewrite)
    for end in (0, -1):
        while original_tokens and rewrite_tokens and original_tokens[end] == rewrite_tokens[end]:
            original_tokens.pop(end)
            rewrite_tokens.pop(end)
    changed_text = " ".join(rewrite_tokens).replace(" ,", ",")
    return re.sub(r"^(?:an?|the) ", "", changed_text)


def _copy_sample_fields(sample: Sample, metric: Any) -> dict[str, Any]:
    """Return the record keys that preserve a sample's answers, choices, hint, images, columns and metric."""
    fields = {name: value for name, value in sample.metadata.items() if name not in RESERVED_KEYS}
    if len(sample.answers) > 1:
        fields["answers"] = sample.answers
    if sample.choices:
        fields["choices"] = sample.choices
    if sample.hint:
        fields["hint"] = sample.hint
    if sample.more_images:
        fields["moreImages"] = sample.more_images
    if isinstance(metric, str) and metric != "gqa":
        fields["metric"] = metric
    return fields
