"""The `analyze` command: find each question's reasoning path, hop count and step types (II-MMR, section 2.2)."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, Unpack, cast

import dspy

from hopscope.backends.response_scope import use_response_scope
from hopscope.config import Config
from hopscope.core.records import AnalysisSummary
from hopscope.core.sample import Sample
from hopscope.data.files import write_json
from hopscope.data.image_file import ImageFile
from hopscope.data.json_files import read_json
from hopscope.errors import InputError
from hopscope.eval.analysis.bank_builder import draw_bank, validate_no_overlap
from hopscope.eval.analysis.summary import summarize_analysis
from hopscope.eval.overlap import count_overlap
from hopscope.predict.predictor import scoring_mode
from hopscope.predict.reranked_program import strip_reranker
from hopscope.programs.apcot import ApCoT
from hopscope.programs.direct import Direct
from hopscope.programs.ktprompt import KtPrompt
from hopscope.programs.step_classifier import ClassifyStep
from hopscope.runtime.backend_checks import describe_backends
from hopscope.runtime.call_log import sum_usage
from hopscope.runtime.guide_usage import sum_guide_usage
from hopscope.runtime.program_identity import describe_program, describe_program_state
from hopscope.runtime.program_io import load_program
from hopscope.runtime.run_directory import SUMMARY_NAME, ResultRow, RunWriter, open_run
from hopscope.runtime.run_manifest import MANIFEST_NAME, describe_data, describe_environment
from hopscope.runtime.runner import resolve_image_directory, run_samples
from hopscope.runtime.session import get_current_config, using
from hopscope.runtime.trained_models import attach_trained_models
from hopscope.runtime.workers import open_workers
from hopscope.tasks.dataset import Dataset
from hopscope.tasks.question_reader import ReadOptions, read_questions

PATH_SOURCES = ("program", "ktprompt", "apcot")


@use_response_scope(lambda directory: directory / MANIFEST_NAME)
def analyze(
    data: Any,
    *,
    paths: str,
    out: str | Path,
    images: str | Path | None = None,
    config: Config | None = None,
    demos: str | Path | None = None,
    bank: str | Path | None = None,
    state: str | Path | None = None,
    **reading: Unpack[ReadOptions],
) -> AnalysisSummary:
    """Find the reasoning path of each question, resuming the analysis if `out` holds one.

    As in the paper, a path is found from the gold answer. A question without one uses the model's prediction.

    Args:
        data: Anything that `read_questions` reads.
        paths: `program` for the file's gold paths, `ktprompt` or `apcot`.
        out: The run directory.
        images: The directory of the images. With it, each step is also classified as visual or beyond-visual.
        config: The models and settings. The default is the active config.
        demos: A file of gold paths, whose rows are added to KtPrompt's bank.
        bank: A file of gold paths, whose rows replace KtPrompt's bank.
        state: A saved `KtPrompt` or `ApCoT`, with tuned instructions and demos.
        **reading: The options of `read_questions`.

    Returns:
        The summary.

    Raises:
        InputError: If the options conflict or do not fit the data, or `out` holds a different run.
    """
    # A trained answerer serves only the last call of an answering program.
    config = (config or get_current_config()).model_copy(update={"answerer": None})
    dataset = read_questions(data, **reading)
    _validate_options(dataset, paths, config, {"--demos": demos, "--bank": bank, "--state": state})
    image_directory = _resolve_analysis_images(dataset, paths, images)
    demo_file = demos or bank
    demo_dataset = read_questions(demo_file) if demo_file else None
    if demo_dataset:
        validate_no_overlap(demo_dataset, dataset)
    path_finder = _load_path_finder(paths, state, config)
    classifier = ClassifyStep() if image_directory else None
    identity: dict[str, Any] = {
        "command": "analyze",
        "paths": paths,
        "data": describe_data(dataset),
        "demos": {**describe_data(demo_dataset), "replaces_bank": bool(bank)} if demo_dataset else None,
        "program": describe_program(path_finder) if path_finder else None,
        "program_state": describe_program_state(path_finder) if path_finder else None,
        "classifier": describe_program(classifier) if classifier else None,
        "models": None,
        "grounder": None,
    }
    with ExitStack() as stack:
        workers = stack.enter_context(open_workers(config)) if path_finder or classifier else None
        if workers:
            backends = workers.broadcast(partial(describe_backends, path_finder, classifier, grounds=bool(classifier)))
            identity.update(backends)
        run = stack.enter_context(open_run(Path(out), identity, describe_environment(config, image_directory)))
        remaining = [sample for sample in dataset.examples if sample.id not in run.rows]
        if remaining:
            run.validate_resumable()
        if remaining and path_finder and demo_dataset:
            with using(config):
                path_finder.add_examples(draw_bank(demo_dataset, path_finder.caption, extend=False), replace=bool(bank))
        if workers:
            build_row = partial(_analyze_sample, path_finder, Direct(), classifier)
            run_samples(run, dataset.examples, image_directory, build_row, _build_row, workers)
        else:  # no model is called, so threads would only add overhead
            for sample in remaining:
                run.append(_build_row(sample, sample.path) | {"error": _get_gold_path_error(sample)})
        return _write_summary(run, dataset, paths, path_finder)


def _validate_options(dataset: Dataset, paths: str, config: Config, file_options: dict[str, Any]) -> None:
    given_options = [name for name, value in file_options.items() if value]
    if paths not in PATH_SOURCES:
        raise InputError(f"unknown path source {paths!r}: use {', '.join(PATH_SOURCES)}")
    if paths == "program" and not any(sample.path is not None or sample.path_error for sample in dataset.examples):
        raise InputError(f"{dataset.file}: has no GQA programs or gold paths; use --paths ktprompt or apcot")
    for name in given_options:
        if paths == "program" or (paths == "apcot" and name != "--state"):
            raise InputError(f"--paths {paths} takes no {name}")
    if "--demos" in given_options and "--bank" in given_options:
        raise InputError("--demos adds to the bank, and --bank replaces it: give one of them")
    if given_options and paths == "ktprompt" and config.triplets:
        raise InputError(f"a trained triplets model reads no demonstrations: drop it, or {given_options[0]}")


def _resolve_analysis_images(dataset: Dataset, paths: str, images: str | Path | None) -> Path | None:
    """Return the image directory, or None if the analysis uses only text."""
    samples = dataset.examples
    must_predict_answers = paths == "ktprompt" and any(sample.question and not sample.answers for sample in samples)
    if must_predict_answers and not all(sample.image for sample in samples):
        raise InputError(
            f"{dataset.file}: a path is found from the answer, so each question needs an answer or an image"
        )
    if not (images or paths == "apcot" or must_predict_answers):
        return None
    image_directory = resolve_image_directory(dataset, images)
    for sample in samples:
        if len(sample.images) != 1:
            raise InputError(
                f"{dataset.file}, question {sample.id}: has {len(sample.images)} images, but classifying its steps "
                "requires exactly one"
            )
    return image_directory


def _load_path_finder(paths: str, state: str | Path | None, config: Config) -> dspy.Module | None:
    if paths == "program":
        return None
    module = load_program(KtPrompt() if paths == "ktprompt" else ApCoT(), state)
    return attach_trained_models(strip_reranker(module), config)


def _analyze_sample(
    path_finder: dspy.Module | None,
    answerer: Direct,
    classifier: ClassifyStep | None,
    sample: Sample,
    image: ImageFile | None,
) -> ResultRow:
    path, outputs = _find_path(path_finder, answerer, sample, image)
    row = _build_row(sample, path) | {"outputs": outputs}
    if classifier:
        steps = [classifier(image=image, step=step).toDict() for step in path]
        is_visual = all(step["type"] == "visual" for step in steps)
        row |= {"type": "visual" if is_visual else "beyond-visual", "steps": steps}
    return row


def _find_path(
    path_finder: dspy.Module | None, answerer: Direct, sample: Sample, image: ImageFile | None
) -> tuple[Sequence[Any], dict[str, Any]]:
    """Return a sample's path, and the path finder's other outputs."""
    if path_finder is None:
        error = _get_gold_path_error(sample)
        if error:
            raise InputError(error)
        return sample.path or (), {}
    if isinstance(path_finder, ApCoT):
        answer = sample.answer or path_finder.guess(image=image, question=sample.question).answer
        return path_finder.reason(image=image, question=sample.question, possible_answer=answer).rationale, {}
    inputs = sample.get_path_inputs()
    if sample.question and not sample.answers:
        inputs["answer"] = answerer(image=image, question=sample.question).answer
    with scoring_mode(sample.hops is not None):
        outputs = path_finder(**inputs).toDict()
    return outputs.pop("path"), outputs


def _get_gold_path_error(sample: Sample) -> str | None:
    if sample.path is not None:
        return None
    return sample.path_error or "it has no program or gold path"


def _build_row(sample: Sample, path: Sequence[Any] | None = None) -> ResultRow:
    """Build an analysis's row. Without `path`, it is the row of a failed sample."""
    return {
        "id": sample.id,
        "image": sample.image,
        "question": sample.text,
        "answer": None,  # with the gold answer here, an analysis could be scored as predictions
        "score": None,
        "hops": None if path is None else len(path),
        "path": path or [],
        "type": None,
        "used_gold_answer": path is not None and bool(sample.answers),
        "gold_path": sample.path,
        "gold_hops": sample.hops,
        "is_caption": not sample.question,
    }


def _write_summary(run: RunWriter, dataset: Dataset, paths: str, path_finder: dspy.Module | None) -> AnalysisSummary:
    """Write and return the summary. An analysis of an earlier release keeps its stored one."""
    summary_file = run.directory / SUMMARY_NAME
    if not run.is_resumable and summary_file.is_file():
        return cast(AnalysisSummary, read_json(summary_file))
    summary = summarize_analysis(dataset.examples, run.rows, paths)
    summary["usage"] = sum_usage(row.get("usage") for row in run.rows.values())
    summary["guides"] = sum_guide_usage(row.get("guides") for row in run.rows.values())
    if path_finder and any(sample.hops is not None for sample in dataset.examples):
        summary["overlap"] = count_overlap(path_finder, dataset.examples, None)
    write_json(summary_file, summary)
    return summary
