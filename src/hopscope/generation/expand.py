"""`expand`: add one hop to existing questions by replacing an entity with a description (II-MMR, section 4.5)."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Unpack

from hopscope.backends.response_scope import use_response_scope
from hopscope.config import Config
from hopscope.core.sample import Sample
from hopscope.core.steps import QuestionStep
from hopscope.data.embedded_images import resolve_image_path
from hopscope.errors import InputError
from hopscope.eval.diagnosis.step_sources import StepFinder
from hopscope.generation.articles import Article, ArticleSource, LocalArticleSource
from hopscope.generation.checker_queries import get_fluency_checker, load_checker
from hopscope.generation.question_expander import QuestionExpander
from hopscope.generation.question_sets import (
    build_failed_row,
    compute_yield,
    count_by_frequency,
    resolve_run_directory,
    summarize_rows,
    write_question_set,
)
from hopscope.generation.summaries import ExpansionSummary, HopIncrease, YieldCounts
from hopscope.generation.wikipedia import ENGLISH_WIKIPEDIA_URL, WikipediaSource
from hopscope.heuristics.bridge_entities import find_bridge_entities
from hopscope.programs.expansion import ExpandQuestion
from hopscope.programs.ktprompt import KtPrompt
from hopscope.runtime.backend_checks import describe_backends
from hopscope.runtime.program_identity import describe_program
from hopscope.runtime.program_io import Program, load_program
from hopscope.runtime.run_directory import ResultRow, open_run
from hopscope.runtime.run_manifest import describe_data, describe_environment
from hopscope.runtime.runner import resolve_image_directory, run_samples
from hopscope.runtime.session import get_current_config
from hopscope.runtime.trained_models import attach_trained_models
from hopscope.runtime.workers import open_workers
from hopscope.tasks.dataset import Dataset
from hopscope.tasks.question_reader import ReadOptions, read_questions

_UNREADABLE_ARTICLE = "an article can't be read"


@use_response_scope(resolve_run_directory)
def expand(
    data: str | Path,
    *,
    articles: str | Path,
    out: str | Path,
    images: str | Path | None = None,
    checker: Program = "checker",
    config: Config | None = None,
    state: str | Path | None = None,
    contact: str | None = None,
    seed: int = 0,
    **reading: Unpack[ReadOptions],
) -> ExpansionSummary:
    """Rewrite questions so that each has one more step and keeps its answer, and measure the increase in hops.

    Args:
        data: The questions, with gold answers.
        articles: A directory of text files, a JSON Lines file, "wikipedia", or the URL of a wiki's `api.php`.
        out: The question file to write. An interrupted call resumes from the run directory beside it.
        images: The image directory. If images are available, each description is also validated against its image.
        checker: The program that answers the validation questions.
        config: The models. Defaults to the current configuration.
        state: A file with saved instructions and demos for `ExpandQuestion`.
        contact: An email address or URL, which Wikipedia requires of each client.
        seed: The seed for the order in which a question's entities are tried.
        **reading: Options for `read_questions`.

    Returns:
        The summary, which is also written to the run directory.

    Raises:
        InputError: If `data` has no gold answers, or an input cannot be read.
    """
    config = config or get_current_config()
    run_directory = resolve_run_directory(out)
    program = load_program(ExpandQuestion(), state)
    dataset = read_questions(data, **reading)
    article_source = _open_article_source(str(articles), contact)
    labeled_samples = [sample for sample in dataset.examples if sample.answers]
    if not labeled_samples:
        raise InputError(f"{data}: has no gold answers, which a rewritten question must keep")
    articles_by_id = _find_bridge_articles(labeled_samples, article_source)
    samples = [sample for sample in labeled_samples if articles_by_id[sample.id]]

    path_finder = attach_trained_models(KtPrompt(), config)
    checker_module = load_checker(checker)
    image_directory = _find_image_directory(dataset, samples, images)
    expander = QuestionExpander(
        program=program,
        checker=checker_module,
        fluency_checker=get_fluency_checker(checker_module),
        path_finder=path_finder,
        articles=articles_by_id,
        original_steps=_find_original_steps(dataset, samples, config),
        seed=seed,
        metric=dataset.metric,
    )
    with open_workers(config) as workers:
        identity = {
            "command": "expand",
            "data": describe_data(dataset),
            "articles": article_source.get_identity(),
            "seed": seed,
            "program": describe_program(program),
            "checker": describe_program(checker_module),
            "sees_images": image_directory is not None,
            **workers.broadcast(partial(describe_backends, program, path_finder, checker_module)),
        }
        with open_run(run_directory, identity, describe_environment(config, image_directory)) as run:
            run_samples(run, samples, image_directory, expander.expand_row, build_failed_row, workers)
            rows = [run.rows[sample.id] for sample in samples]
            read_errors = article_source.read_errors
            skip_reasons = ["it has no gold answer"] * (len(dataset.examples) - len(labeled_samples))
            skip_reasons += ["no entity in it has an article"] * (len(labeled_samples) - len(samples))
            skip_reasons += [_UNREADABLE_ARTICLE] * len(read_errors)
            summary: ExpansionSummary = {
                **summarize_rows(rows, out, run.directory),
                "n": len(dataset.examples),
                "checked_against_pictures": image_directory is not None,
                "by_hops": _compute_yield_by_hops(samples, run.rows),
                "hop_increase": _summarize_hop_increase(rows),
                "skipped": count_by_frequency(skip_reasons),
                "skipped_details": {_UNREADABLE_ARTICLE: read_errors} if read_errors else {},
            }
            write_question_set(rows, summary)
            return summary


def _open_article_source(location: str, contact: str | None) -> ArticleSource:
    if location.startswith(("http://", "https://")):
        return WikipediaSource(location, contact)
    if location.lower() == "wikipedia" and not Path(location).exists():
        return WikipediaSource(ENGLISH_WIKIPEDIA_URL, contact)
    return LocalArticleSource(Path(location))


def _find_bridge_articles(samples: Sequence[Sample], source: ArticleSource) -> dict[str, dict[str, list[Article]]]:
    """Return the articles by sample id and bridge entity. Entities without an article are omitted."""
    entities_by_id = {sample.id: find_bridge_entities(sample.question, str(sample.answer)) for sample in samples}
    articles = source.find_articles({entity for entities in entities_by_id.values() for entity in entities})
    return {
        sample_id: {entity: articles[entity] for entity in entities if entity in articles}
        for sample_id, entities in entities_by_id.items()
    }


def _find_original_steps(
    dataset: Dataset, samples: Sequence[Sample], config: Config
) -> dict[str, tuple[QuestionStep, ...]]:
    """Return the steps that the annotations give, by sample id. Derived steps must end in a gold answer."""
    step_finder = StepFinder(dataset, config, use_model=False)
    steps_by_id = {}
    for sample in samples:
        decomposition = step_finder.find_steps(sample, None)
        steps = decomposition.steps if decomposition and not decomposition.distrust_reason else ()
        if steps and (sample.question_steps or steps[-1].answer in sample.answers):
            steps_by_id[sample.id] = steps
    return steps_by_id


def _find_image_directory(dataset: Dataset, samples: Sequence[Sample], images: str | Path | None) -> Path | None:
    """Return `images` if it is given, and otherwise the data file's directory if it has any of the images."""
    if images:
        return resolve_image_directory(dataset, images)
    if not dataset.task.images_beside_file:
        return None
    directory = resolve_image_directory(dataset, None)
    has_images = any(resolve_image_path(directory, sample.image).is_file() for sample in samples)
    return directory if has_images else None


def _compute_yield_by_hops(samples: Sequence[Sample], rows: Mapping[str, ResultRow]) -> dict[str, YieldCounts]:
    rows_by_hops = defaultdict(list)
    for sample in samples:
        if sample.hops is not None:
            rows_by_hops[sample.hops].append(rows[sample.id])
    return {str(hops): compute_yield(rows_by_hops[hops]) for hops in sorted(rows_by_hops)}


def _summarize_hop_increase(rows: Sequence[ResultRow]) -> dict[str, HopIncrease]:
    records = [row["record"] for row in rows if "hopIncrease" in (row.get("record") or {})]
    outcomes_by_group = defaultdict(list)
    for record in sorted(records, key=lambda record: record["original"]["hops"]):
        outcomes_by_group[str(record["original"]["hops"])].append(record["hopIncrease"] > 0)
    if records:
        outcomes_by_group["all"] = [record["hopIncrease"] > 0 for record in records]
    return {
        group: HopIncrease(n=len(outcomes), increased=sum(outcomes), percent=100 * sum(outcomes) / len(outcomes))
        for group, outcomes in outcomes_by_group.items()
    }
