"""Implement `optimize`: tune a program on a data set, estimate its gain, and save it."""

import logging
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Unpack

import dspy

from hopscope.backends.cost_meter import track_cost
from hopscope.backends.dry_run import get_dry_run
from hopscope.backends.response_scope import use_response_scope
from hopscope.config import Config
from hopscope.core.sample import Sample
from hopscope.errors import CostLimitError, InputError
from hopscope.eval.overlap import compute_sample_hashes, get_recorded_hashes
from hopscope.eval.program_inputs import resolve_input_columns
from hopscope.eval.scorer import build_scorer
from hopscope.generation.question_generator import load_generator
from hopscope.predict.demo_pool import RetrievalKind
from hopscope.predict.reranked_program import RerankedProgram, strip_reranker
from hopscope.programs.ktprompt import KtAnswer
from hopscope.runtime.backend_checks import validate_capabilities
from hopscope.runtime.program_io import Program, load_program, save_program, validate_program_path
from hopscope.runtime.program_registry import accepts_argument, validate_answering_program
from hopscope.runtime.program_spec import get_tuning_record
from hopscope.runtime.runner import resolve_image_directory
from hopscope.runtime.session import get_current_config, using
from hopscope.runtime.trained_models import attach_trained_models, validate_answerer_model
from hopscope.tasks.dataset import Dataset
from hopscope.tasks.question_reader import ReadOptions, read_questions
from hopscope.tuning.auto.optimizer import DEFAULT_LOCAL_BUDGET, DEFAULT_SERVER_BUDGET, Auto
from hopscope.tuning.dspy_optimizers import OPTIMIZERS, OptimizerSpec, wrap_custom_optimizer
from hopscope.tuning.holdout import compare_cross_fitted, compare_within_cost_limit
from hopscope.tuning.nearest_label import score_nearest_label
from hopscope.tuning.objectives import AnswerObjective, Objective, PathMatchObjective, QuestionMatchObjective
from hopscope.tuning.records import OptimizationResult, SplitSummary, TuningRecord
from hopscope.tuning.search import SampleSearch, SearchOptions, SearchProblem, run_auto_search, run_dspy_search
from hopscope.tuning.split import ImageSplitter
from hopscope.tuning.trials import ProgressCallback
from hopscope.user_code import is_file_reference, resolve_object

logger = logging.getLogger(__name__)

_DEFAULT_DSPY_BUDGET = 1000
_DEFAULT_DSPY_SHOTS = 3
_KEEP_ANY_HOLDOUT = 400
_MAX_NEAREST_LABEL_SAMPLES = 400
_SEARCH_DOLLAR_FRACTION = 0.75  # if there is a holdout split, the rest of a cost limit is kept for it
# The metrics that do not score an answer, and the built-in program that each one measures.
_NON_ANSWER_METRICS = {"path": "ktprompt", "question": "multistepgen"}
_OPTIMIZER_ALIASES = {
    "labelled": "labeled",
    "labeledfewshot": "labeled",
    "bootstrapfewshot": "bootstrap",
    "bootstrapfewshotwithrandomsearch": "random-search",
    "knn": "nearest",
    "knnfewshot": "nearest",
    "miprov2": "mipro",
}


@use_response_scope(lambda program_file: program_file.parent)
def optimize(
    data: Any,
    *,
    out: str | Path,
    optimizer: str = "auto",
    images: str | Path | None = None,
    program: Program | None = None,
    config: Config | None = None,
    metric: Any = "answer",
    inputs: Iterable[str] = (),
    budget: int | None = None,
    minutes: float | None = None,
    dollars: float | None = None,
    shots: int | None = None,
    max_cost: float = Auto.max_cost,
    holdout: int | None = None,
    keep_any: bool = False,
    seed: int = 0,
    on_progress: ProgressCallback | None = None,
    **reading: Unpack[ReadOptions],
) -> OptimizationResult:
    """Tune a program and save it. If no change is likely to help, save it unchanged.

    Args:
        data: The labeled questions, in any form that `evaluate` accepts.
        out: The program file to write.
        optimizer: auto, labeled, bootstrap, random-search, nearest, constants, mipro, gepa, simba, or `file.py:Class`.
        images: The image directory.
        program: The starting program. The default is `direct`, or the built-in program that `metric` measures.
        config: The models. The default is the config in effect.
        metric: `answer` for the task's metric, any metric of `evaluate`, `path` for KtPrompt's triplet F1, or
            `question` for MultiStepGen's wording.
        inputs: Further columns to pass to the program.
        budget: The maximum number of program runs in the search.
        minutes: The time limit of the search.
        dollars: The hard limit on all spending, as in `track_cost`. The search is planned to fit it.
        shots: The maximum number of demos per predictor.
        max_cost: The maximum tokens per question, as a multiple of the starting program's. Below 1, the result is
            the cheapest such program that is likely no worse.
        holdout: The maximum number of questions, from at most a quarter of the images, that only measure the result.
            The default is none, or 400 with `keep_any`.
        keep_any: Whether to save a DSPy optimizer's result whatever its gain is.
        seed: Seeds the folds and the search.
        on_progress: Called with a `TuningProgress` after each program run.
        **reading: The options of `read_questions`.

    Returns:
        The `steps`, their `verdict`, `estimate` and `conclusion`, and the measured scores and `cost` before and after.

    Raises:
        InputError: An argument is invalid, or the data has too few images.
        CostLimitError: The limit was reached before there was a result. The same call resumes the search.
        HopscopeError: Too many runs failed. Nothing is saved.
    """
    config = config or get_current_config()
    program_path = validate_program_path(out)
    optimizer_name = _normalize_optimizer_name(optimizer)
    if budget is None:
        budget = _get_default_budget(optimizer_name, config)
    if shots is None:
        shots = Auto.shots if optimizer_name == "auto" else _DEFAULT_DSPY_SHOTS
    options = SearchOptions(budget, minutes, dollars, shots, max_cost, keep_any, seed, on_progress)
    _validate_limits(budget=budget, minutes=minutes, dollars=dollars, shots=shots, max_cost=max_cost, holdout=holdout)
    run_search = _select_search(optimizer_name, options)
    module = load_program(program or get_default_program(metric)).deepcopy()
    module = strip_reranker(module) if metric in _NON_ANSWER_METRICS else attach_trained_models(module, config)
    program_path.parent.mkdir(parents=True, exist_ok=True)

    dataset = read_questions(data, **reading)
    objective, student = _build_objective(metric, dataset, images, inputs, module, config)
    image_directory = objective.image_directory if isinstance(objective, AnswerObjective) else None
    splitter = ImageSplitter(filter(objective.is_usable, dataset.examples), image_directory, seed)
    holdout_size = holdout or (_KEEP_ANY_HOLDOUT if keep_any else 0)
    holdout_samples: Sequence[Sample] = splitter.take_samples(
        holdout_size, max_image_fraction=1 / 4, samples_per_image=12
    )
    seen_hashes = get_recorded_hashes(get_tuning_record(module))
    with track_cost(dollars) as meter, using(config):
        if meter.remaining_dollars:
            search_fraction = _SEARCH_DOLLAR_FRACTION if holdout_samples else 1
            options = replace(options, dollars=search_fraction * meter.remaining_dollars)
        validate_capabilities(student)
        search = run_search(SearchProblem(student, objective, splitter, config), options)
        summary = search.result.summary
        tuned_student = search.result.best.get_program()
        tuned_module = tuned_student if student is module else _replace_path_finder(module, tuned_student)
        if holdout_samples:
            with _save_and_reload(tuned_module) as reloaded_module:
                reloaded_student = reloaded_module if student is module else reloaded_module.find_path
                report, holdout_samples = compare_within_cost_limit(
                    student, reloaded_student if summary["steps"] else None, objective, holdout_samples
                )
        else:
            report = compare_cross_fitted(search, objective)
        nearest_label = _score_nearest_labels(tuned_student, objective, search.train_samples)
    dry_run = get_dry_run()
    if dry_run:
        dry_run.add_assumption(
            f"No candidate beat the starting program, so the search took {search.run_count:,} of its {budget:,} runs. "
            "A real one may take all, with longer prompts."
        )

    record: TuningRecord = {
        "optimizer": optimizer_name,
        "metric": objective.scorer.name if isinstance(objective, AnswerObjective) and metric != "answer" else metric,
        "data_sha256": dataset.sha256,
        "seed": seed,
        "budget": budget,
        "spent": search.run_count,
        "conclusion": search.result.conclusion,
        "nearest_label": nearest_label,
        **summary,
        **report,
    }
    if summary["steps"]:
        seen_hashes |= compute_sample_hashes([*search.train_samples, *search.validation_samples], image_directory)
    save_program(tuned_module, program_path, {**record, "seen": " ".join(sorted(seen_hashes))})
    search_errors = search.result.race.runner.errors
    if search_errors:
        logger.warning("%d runs of the search failed, such as: %s", len(search_errors), search_errors[0])
    holdout_error_count = sum(report["held_out"]["errors"]) if holdout_samples else 0
    return {
        **record,
        "out": str(program_path),
        "split": {
            "train": _summarize_split(search.train_samples),
            "validation": _summarize_split(search.validation_samples),
            "held_out": _summarize_split(holdout_samples),
        },
        "errors": splitter.unreadable_sample_count + len(search_errors) + holdout_error_count,
        "dollars": meter.totals.dollars,
        "ended_by": search.result.ended_by,
    }


def get_default_program(metric: Any) -> str:
    """Return the name of the built-in program that `optimize` tunes for `metric` if it is given no program."""
    return _NON_ANSWER_METRICS.get(metric, "direct")


def _normalize_optimizer_name(name: str) -> str:
    if is_file_reference(name):
        return name
    return _OPTIMIZER_ALIASES.get(name.lower(), name.lower().replace("_", "-"))


def _get_default_budget(optimizer_name: str, config: Config) -> int:
    if optimizer_name != "auto":
        return _DEFAULT_DSPY_BUDGET
    return DEFAULT_LOCAL_BUDGET if config.vlm.backend == "local" else DEFAULT_SERVER_BUDGET


def _validate_limits(**limits: float | None) -> None:
    for name, value in limits.items():
        if value is not None and not value > 0:  # This also rejects NaN.
            raise InputError(f"`{name}` must be greater than 0, got {value}")


def _select_search(name: str, options: SearchOptions) -> Callable[[SearchProblem, SearchOptions], SampleSearch]:
    """Validate the options against the named optimizer, and return the function that runs it."""
    optimizer = resolve_object(name, "optimizer", {"auto": Auto, **OPTIMIZERS}, custom_form="file.py:Class")
    if name == "auto":
        if options.keep_any:
            raise InputError("--keep-any does not apply to the auto optimizer, which always compares its candidates")
        return run_auto_search
    if not isinstance(optimizer, OptimizerSpec):
        optimizer = wrap_custom_optimizer(optimizer)
    if not optimizer.accepts_sizes(optimizer.compute_split_sizes(options.budget, options.shots)):
        raise InputError(f"the {name} optimizer needs a larger budget than {options.budget} runs")
    return partial(run_dspy_search, name, optimizer)


def _build_objective(
    metric: Any, dataset: Dataset, images: str | Path | None, inputs: Iterable[str], module: dspy.Module, config: Config
) -> tuple[Objective, dspy.Module]:
    """Return the objective, and the student: `module` itself, or the submodule that the objective measures."""
    if not module.predictors():
        raise InputError(f"{type(module).__name__} has no dspy.Predict to tune")
    if metric not in _NON_ANSWER_METRICS:
        validate_answerer_model(config, module)
        validate_answering_program(module, dataset.multiple_choice)
        image_directory = resolve_image_directory(dataset, images)
        scorer = build_scorer(dataset.metric if metric == "answer" else metric, config, image_directory)
        input_columns = resolve_input_columns(dataset, inputs, module)
        return AnswerObjective(dataset, image_directory, scorer, input_columns), module

    trained_role = "triplets" if metric == "path" else "generator"
    if trained_role in config.get_models():
        raise InputError(f"a trained model has no prompt to tune; remove {trained_role}.model from the config")
    if metric == "question":
        return QuestionMatchObjective(), load_generator(module)
    path_finder = module.find_path if isinstance(module, KtAnswer) else module
    if not all(accepts_argument(path_finder, name) for name in dataset.examples[0].get_path_inputs()):
        raise InputError(
            "the path metric requires ktprompt, or a module that maps `question` and `answer`, or `caption`, to `path`"
        )
    lacks_captions = any(not sample.caption for sample in dataset.examples)
    return PathMatchObjective(dataset.format == "gqa", needs_model_for_demos=lacks_captions), path_finder


def _score_nearest_labels(program: dspy.Module, objective: Objective, samples: Sequence[Sample]) -> dict[str, float]:
    """Score retrieval alone, for each kind that the demos or the reranker of `program` use."""
    if not isinstance(objective, AnswerObjective):
        return {}
    pools = [getattr(predictor, "nearest", None) for predictor in program.predictors()]
    kinds: list[RetrievalKind] = [pool.kind for pool in pools if pool and not pool.is_built_in]
    if isinstance(program, RerankedProgram):
        kinds += ["image", "text"] if program.reranker.image_index else ["text"]
    examples = list(map(objective.build_example, samples)) if kinds else []
    scores: dict[str, float] = {}
    with suppress(CostLimitError):  # from a judge
        for kind in dict.fromkeys(kinds):
            score = score_nearest_label(
                examples[:_MAX_NEAREST_LABEL_SAMPLES], objective.score_prediction, kind, examples
            )
            if score is not None:
                scores[kind] = 100 * score
    return scores


def _replace_path_finder(module: dspy.Module, path_finder: dspy.Module) -> dspy.Module:
    # DSPy's optimizers set this private flag, which hides a submodule's predictors from its parent. pyproject.toml
    # bounds the DSPy version.
    path_finder._compiled = False
    module = module.deepcopy()
    module.find_path = path_finder
    return module


@contextmanager
def _save_and_reload(module: dspy.Module) -> Iterator[dspy.Module]:
    """Round-trip a program through a file, so that the holdout split evaluates exactly what users will load.

    The images of the reloaded program's demos are temporary files, which exist until the block ends.
    """
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "program.json")
        save_program(module, path)
        yield load_program(module.deepcopy(), path)


def _summarize_split(samples: Sequence[Sample]) -> SplitSummary:
    return SplitSummary(n=len(samples), images=sorted({sample.cluster for sample in samples}))
