"""Build KtPrompt's demonstration bank from questions that have gold paths."""

from collections import Counter
from collections.abc import Sequence

from hopscope.core.paths import Triplet
from hopscope.core.sample import Sample
from hopscope.errors import InputError
from hopscope.heuristics.english.delexicalization import delexicalize
from hopscope.predict.tfidf import iterate_ngrams
from hopscope.programs.bank import Demonstration, built_in_bank
from hopscope.programs.caption import Caption
from hopscope.runtime.progress import map_with_progress
from hopscope.tasks.dataset import Dataset
from hopscope.tasks.stemming import normalize_phrase, split_words

_MAX_TEMPLATE_COUNT = 3000
_MAX_PHRASE_WORD_COUNT = 5


def draw_bank(tuning: Dataset, caption: Caption | None = None, extend: bool = True) -> list[Demonstration]:
    """Build a bank from a data set with gold paths.

    Questions that come with functional programs, as GQA's do, repeat their templates. Such a data set contributes one
    question for each of its 3,000 most frequent templates.

    Args:
        tuning: The data set.
        caption: The module that writes a caption for each row without one.
        extend: Whether to append the built-in bank, except for entries whose question or caption `tuning` also has.

    Returns:
        The demonstrations.

    Raises:
        InputError: If no row has a gold path together with an answer or a caption.
    """
    samples = [sample for sample in tuning.examples if sample.path is not None and (sample.caption or sample.answer)]
    if not samples:
        raise InputError(f"{tuning.file}: has no gold paths with an answer or a caption, to draw examples from")
    has_programs = any(sample.steps is not None for sample in samples)
    if has_programs:
        samples = _select_one_per_template(samples)
    captioner = caption or Caption()
    results = map_with_progress(
        lambda sample: build_demonstration(sample, captioner, has_programs), samples, "Examples"
    )
    demos = [demo for demo in results if demo]
    if not extend:
        return demos
    texts = {text.lower() for demo in demos for text in (demo.question, demo.caption) if text}
    return demos + [demo for demo in built_in_bank() if texts.isdisjoint({demo.question.lower(), demo.caption.lower()})]


def build_demonstration(sample: Sample, captioner: Caption, is_from_program: bool) -> Demonstration | None:
    """Convert a sample with a gold path to a demonstration.

    Args:
        sample: The sample.
        captioner: The module that writes the caption if the sample has none.
        is_from_program: Whether the path comes from a functional program. It is then reworded to match the caption.

    Returns:
        The demonstration, or None if a program's path names something that the caption does not.
    """
    caption = sample.caption or captioner(question=sample.question, answer=sample.answer).caption
    gold_path = sample.path or ()
    path = _align_path_with_caption(gold_path, caption) if is_from_program else list(gold_path)
    if path is None:
        return None
    return Demonstration(sample.question, sample.answer or "", caption, path)


def validate_no_overlap(tuning: Dataset, analyzed: Dataset) -> None:
    """Raise `InputError` if a question of `analyzed` that is scored against gold hops would be its own demo."""
    tuning_keys = {(sample.image, sample.text, sample.answer) for sample in tuning.examples}
    for sample in analyzed.examples:
        if sample.hops is not None and (sample.image, sample.text, sample.answer) in tuning_keys:
            raise InputError(f"{tuning.file}: holds question {sample.id} of {analyzed.file}; draw from other questions")


def _select_one_per_template(samples: Sequence[Sample]) -> list[Sample]:
    templates = [(" ".join(delexicalize(sample.question)), sample.hops) for sample in samples]
    samples_by_template = dict(zip(templates, samples, strict=True))
    frequent_templates = [template for template, _ in Counter(templates).most_common(_MAX_TEMPLATE_COUNT)]
    return [samples_by_template[template] for template in sorted(frequent_templates)]  # sorted to share prefixes


def _align_path_with_caption(path: Sequence[Triplet], caption: str) -> list[Triplet] | None:
    """Use the caption's inflection of each part ("wears" for "wearing"). Return None if the caption lacks a part."""
    phrases_by_stem: dict[str, str] = {}
    for ngram in iterate_ngrams(split_words(caption.lower()), _MAX_PHRASE_WORD_COUNT):
        phrase = " ".join(ngram)
        phrases_by_stem.setdefault(normalize_phrase(phrase), phrase)
    if any(normalize_phrase(part) not in phrases_by_stem for triplet in path for part in triplet):
        return None
    return [Triplet(*(phrases_by_stem[normalize_phrase(part)] for part in triplet)) for triplet in path]
