"""Evaluate a program, probe each question in a run of its own under `probes/`, and add the causes to the evaluation."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Unpack, cast

from hopscope.backends.disk_cache import compute_fingerprint
from hopscope.backends.dry_run import get_dry_run
from hopscope.backends.response_scope import use_response_scope
from hopscope.config import Config
from hopscope.core.diagnosis import DIAGNOSIS_KEYS, is_correct_score
from hopscope.core.sample import Sample
from hopscope.data.files import write_json
from hopscope.errors import RunDirectoryError
from hopscope.eval.diagnosis.answer_review import AnswerReviewer
from hopscope.eval.diagnosis.cause_summary import summarize_causes, summarize_diagnosis
from hopscope.eval.diagnosis.causes import assign_causes
from hopscope.eval.diagnosis.probes import Evidence, Prober, find_failed_step
from hopscope.eval.diagnosis.step_sources import StepFinder
from hopscope.eval.evaluation import evaluate
from hopscope.eval.program_inputs import resolve_input_columns
from hopscope.eval.results import Summary, build_summary
from hopscope.eval.scorer import has_capable_judge
from hopscope.runtime.call_log import sum_usage
from hopscope.runtime.program_io import Program, load_program
from hopscope.runtime.run_directory import SUMMARY_NAME, ResultRow, RunWriter, lock_directory, open_run, read_rows
from hopscope.runtime.run_manifest import MANIFEST_NAME, format_release, read_manifest
from hopscope.runtime.runner import resolve_image_directory, run_samples
from hopscope.runtime.session import describe_model, get_current_config
from hopscope.runtime.trained_models import attach_trained_models
from hopscope.runtime.workers import open_workers
from hopscope.tasks.dataset import Dataset
from hopscope.tasks.gold_steps import STEPS_COLUMN_NAMES, STEPS_FORMAT
from hopscope.tasks.prediction_reader import get_stored_response
from hopscope.tasks.question_reader import ReadOptions, read_questions

logger = logging.getLogger(__name__)
PROBES_DIRECTORY_NAME = "probes"
# The part of an evaluation's identity that also determines the answers to its probes.
_SHARED_IDENTITY_KEYS = ("data", "inputs", "program", "program_state", "models", "guide", "grounder", "seed")
_DRY_RUN_ASSUMPTION = (
    "Placeholder answers are mostly wrong, so most questions get the probes of a wrong answer, which cost more than "
    "the one call without the image that a correct answer gets."
)


class _WholeAnswer(NamedTuple):
    response: str
    is_correct: bool


@use_response_scope(lambda directory: directory / MANIFEST_NAME)
def diagnose(
    data: Any,
    *,
    out: str | Path,
    images: str | Path | None = None,
    program: Program = "direct",
    config: Config | None = None,
    scene_graphs: str | Path | None = None,
    step_program: Program | None = None,
    crops: bool = True,
    metric: Any = None,
    by: Iterable[str] = (),
    inputs: Iterable[str] = (),
    analysis: str | Path | None = None,
    seed: int = 0,
    **reading: Unpack[ReadOptions],
) -> Summary:
    """Evaluate a program, and find the cause of each wrong answer and the step at which it fails.

    The run is an ordinary evaluation, whose accuracy no probe enters. If `out` holds an evaluation with the same
    arguments, only the probes are asked. An interrupted diagnosis resumes.

    Args:
        data: Anything that `read_questions` reads.
        out: The run directory.
        images: The directory of the images. The default is the directory of `data`.
        program: A built-in name, a saved program, `file.py:Class` or a module.
        config: The models and settings. The default is the active config.
        scene_graphs: GQA's scene graphs, which give the steps of its programs their answers and boxes.
        step_program: A tuned or custom program that writes the steps of questions that have none.
        crops: Whether the failed step of a wrong answer is asked again on a crop.
        metric: As for `evaluate`. An answer is correct if its score is 0.5 or more.
        by: As for `evaluate`.
        inputs: As for `evaluate`. Probes receive these columns too.
        analysis: As for `evaluate`.
        seed: The seed of all sampled calls.
        **reading: The options of `read_questions`.

    Returns:
        The evaluation's summary with `by_cause` and `diagnosis`. Its `rows` have `cause`, `failed_hop` and `diagnosis`.

    Raises:
        InputError: If an argument is invalid, or `out` holds a different run.
        ConsecutiveFailuresError: If too many questions fail in a row.
    """
    config = config or get_current_config()
    directory = Path(out)
    dataset = read_questions(data, **reading)
    _warn_of_unread_steps(dataset)
    image_directory = resolve_image_directory(dataset, images)
    module = attach_trained_models(load_program(program), config)
    input_columns = resolve_input_columns(dataset, inputs, module)
    step_finder = StepFinder(dataset, config, Path(scene_graphs) if scene_graphs else None, step_program)
    summary = evaluate(
        dataset,
        out=out,
        images=images,
        program=module,
        config=config,
        metric=metric,
        by=by,
        inputs=list(input_columns),
        analysis=analysis,
        seed=seed,
    )
    dry_run = get_dry_run()
    if dry_run:
        dry_run.add_assumption(_DRY_RUN_ASSUMPTION)

    with lock_directory(directory), open_workers(config) as workers:
        run = _reopen_evaluation(directory)
        answers = _collect_answers(run)
        samples = [sample for sample in dataset.examples if sample.id in answers]
        judge = workers.broadcast(partial(_describe_judge, config))
        identity = {
            "command": "diagnose",
            "oracle": True,
            **{key: run.manifest.get(key) for key in _SHARED_IDENTITY_KEYS},
            "gold_labels": _hash_gold_labels(dataset),
            "steps": workers.broadcast(step_finder.get_identity),
            "judge": judge,
            "crops": crops,
        }
        prober = Prober(module, dataset.task, input_columns, AnswerReviewer(uses_judge=judge is not None), seed)
        with open_run(directory / PROBES_DIRECTORY_NAME, identity, {}) as probe_run:
            _drop_outdated_evidence(probe_run, answers)
            build_row = partial(_collect_evidence, prober, step_finder, crops, answers)
            run_samples(probe_run, samples, image_directory, build_row, lambda sample: {"id": sample.id}, workers)
            summary |= _store_causes(run, probe_run, samples)
        write_json(directory / SUMMARY_NAME, summary)
        return build_summary(summary, [run.rows[sample.id] for sample in dataset.examples])


def _warn_of_unread_steps(dataset: Dataset) -> None:
    cells = (sample.metadata.get(column) for sample in dataset.examples for column in STEPS_COLUMN_NAMES)
    if any(cell and isinstance(cell, list | dict | str) for cell in cells):
        logger.warning("%s: some `steps` are not used, since they lack the form %s", dataset.file, STEPS_FORMAT)


def _reopen_evaluation(directory: Path) -> RunWriter:
    """Open a finished run whose directory is locked. Unlike `open_run`, this keeps the failed rows."""
    run = RunWriter(directory, read_manifest(directory), {row["id"]: row for row in read_rows(directory)}, set())
    if not run.is_resumable:
        raise RunDirectoryError(
            f"{directory}: holds the answers of {format_release(run.manifest)}, which sent other prompts than the "
            "probes would; choose another directory"
        )
    return run


def _collect_answers(run: RunWriter) -> dict[str, _WholeAnswer]:
    return {
        sample_id: _WholeAnswer(get_stored_response(row) or "", is_correct_score(row["score"]))
        for sample_id, row in run.rows.items()
        if row["error"] is None and row["score"] is not None
    }


def _hash_gold_labels(dataset: Dataset) -> str:
    """Hash the answers and steps, which `--answers` can supply from a file that the data's own hash omits."""
    return compute_fingerprint([repr((sample.answers, sample.question_steps)) for sample in dataset.examples])


def _describe_judge(config: Config) -> dict[str, Any] | None:
    return describe_model(config.judge or config.vlm, config.engine) if has_capable_judge(config) else None


def _drop_outdated_evidence(probe_run: RunWriter, answers: Mapping[str, _WholeAnswer]) -> None:
    """Have a question probed again if its answer or verdict has changed, as it may under another metric."""
    for sample_id, evidence in list(probe_run.rows.items()):
        if answers.get(sample_id) != (evidence["response"], evidence["is_correct"]):
            del probe_run.rows[sample_id]


def _collect_evidence(
    prober: Prober,
    step_finder: StepFinder,
    uses_crops: bool,
    answers: Mapping[str, _WholeAnswer],
    sample: Sample,
    image: Any,
) -> ResultRow:
    """Ask the steps of every question, and only those other probes that bear on its possible causes."""
    response, is_correct = answers[sample.id]
    decomposition = step_finder.find_steps(sample, image)
    evidence = prober.probe_steps(sample, image, decomposition, response, is_correct)
    further_probes = []
    if is_correct:
        further_probes.append(prober.probe_blind(sample, response))
    elif decomposition and not decomposition.distrust_reason and not evidence["means_gold"]:
        further_probes += prober.probe_remaining(sample, image, decomposition.steps)
        failed_step = find_failed_step(evidence)
        if uses_crops and failed_step and failed_step["hop"] and failed_step["type"] == "visual":
            hop = failed_step["hop"]
            further_probes.append(prober.probe_crop(sample, image, hop, decomposition.steps[hop - 1]))
    evidence["probes"] += filter(None, further_probes)
    return dict(evidence)


def _store_causes(run: RunWriter, probe_run: RunWriter, samples: Sequence[Sample]) -> dict[str, Any]:
    """Add the causes to the evaluation's rows, and return the keys that its summary gains."""
    probed_samples = [
        (sample, cast(Evidence, probe_run.rows[sample.id]))
        for sample in samples
        if probe_run.rows[sample.id]["error"] is None
    ]
    run.update_rows(assign_causes(probed_samples), removed_keys=DIAGNOSIS_KEYS)
    rows = [run.rows[sample.id] for sample, _ in probed_samples]
    usage = sum_usage(row["usage"] for row in probe_run.rows.values())
    return {"by_cause": summarize_causes(rows), "diagnosis": summarize_diagnosis(rows, len(samples) - len(rows), usage)}
