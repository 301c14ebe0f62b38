"""Run a program on one question (`ask`), or on a whole data set into a run directory (`evaluate`)."""

import hashlib
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Unpack

import dspy

from hopscope.backends.disk_cache import compute_fingerprint
from hopscope.backends.response_scope import use_response_scope
from hopscope.backends.sampling import open_sampling_scope
from hopscope.config import Config
from hopscope.core.sample import Sample
from hopscope.data.image_file import to_dspy_image, to_lazy_image
from hopscope.errors import InputError, find_hopscope_cause
from hopscope.eval.hop_labels import apply_hop_labels
from hopscope.eval.overlap import count_overlap
from hopscope.eval.program_inputs import InputColumns, build_program_inputs, resolve_input_columns, serialize_prediction
from hopscope.eval.results import Summary, build_summary
from hopscope.eval.run_scoring import can_keep_scores, finish_evaluation
from hopscope.eval.score import build_sample_row, get_run_metric
from hopscope.eval.scorer import Scorer, build_scorer
from hopscope.eval.summary import resolve_group_columns
from hopscope.runtime.backend_checks import describe_backends, validate_capabilities
from hopscope.runtime.interleaving import run_interleaved
from hopscope.runtime.program_identity import (
    describe_program,
    describe_program_state,
    hash_grounder_files,
    read_program_git_state,
)
from hopscope.runtime.program_io import Program, load_program
from hopscope.runtime.program_registry import get_program_name, validate_answering_program
from hopscope.runtime.repeats import get_repeat_directory, merge_repeat_rows
from hopscope.runtime.run_directory import ResultRow, RunWriter, open_run
from hopscope.runtime.run_manifest import MANIFEST_NAME, describe_data, describe_environment
from hopscope.runtime.runner import resolve_image_directory, run_samples
from hopscope.runtime.session import get_current_config, using
from hopscope.runtime.trained_models import attach_trained_models, validate_answerer_model
from hopscope.runtime.workers import open_workers
from hopscope.tasks.dataset import Dataset
from hopscope.tasks.question_reader import ReadOptions, read_questions
from hopscope.tasks.responses import require_response_text
from hopscope.tasks.task import Task


@use_response_scope()
def ask(image: Any, question: str, program: Program = "direct", config: Config | None = None) -> dspy.Prediction:
    """Answer one question.

    Args:
        image: A path, bytes, a PIL image, a list of those, or None.
        question: The question.
        program: A built-in name, a saved program, `file.py:Class` or a module.
        config: The models and settings. The default is the active config.

    Returns:
        The program's prediction.

    Raises:
        InputError: If the question is empty, an image is unreadable, or the program or a model cannot be used.
    """
    if not question.strip():
        raise InputError("the question is empty")
    sources = image if isinstance(image, list | tuple) else [image]
    images = [to_dspy_image(source) for source in sources if source is not None]
    for dspy_image in images:
        to_lazy_image(dspy_image).validate()  # fail before the model loads
    config = config or get_current_config()
    module = _load_answering_program(program, config, multiple_choice=False)
    with using(config), dspy.context(trace=None), open_sampling_scope():  # a trace would keep the program in memory
        validate_capabilities(module)
        try:
            return module(image=images if len(images) > 1 else next(iter(images), None), question=question)
        except dspy.LMError as error:
            raise find_hopscope_cause(error) from None


@use_response_scope(lambda directory: directory / MANIFEST_NAME)
def evaluate(
    data: Any,
    *,
    out: str | Path,
    images: str | Path | None = None,
    program: Program = "direct",
    config: Config | None = None,
    metric: Any = None,
    by: Iterable[str] = (),
    inputs: Iterable[str] = (),
    analysis: str | Path | None = None,
    repeats: int = 1,
    seed: int = 0,
    **reading: Unpack[ReadOptions],
) -> Summary:
    """Run a program on a data set and score its answers, resuming the run if `out` holds one.

    Args:
        data: Anything that `read_questions` reads.
        out: The run directory.
        images: The directory of the images. The default is the directory of `data`.
        program: A built-in name, a saved program, `file.py:Class` or a module.
        config: The models and settings. The default is the active config.
        metric: A name, or a DSPy-style function. It rescores a finished run, which otherwise keeps its scores. The
            default for a new run is the task's metric.
        by: Metadata columns by which accuracy is also given.
        inputs: Metadata columns that the program also receives.
        analysis: A run of `analyze`, whose hops and types replace the file's own.
        repeats: How many times each question is run. A question's score is then its mean. A larger number extends a
            finished run.
        seed: The seed of all sampled calls.
        **reading: The options of `read_questions`.

    Returns:
        The summary, with the rows in its `rows` attribute.

    Raises:
        InputError: If an argument is invalid, or `out` holds a different run or one that cannot be continued.
        ConsecutiveFailuresError: If too many questions fail in a row.
    """
    if repeats < 1:
        raise InputError(f"`repeats` must be greater than 0, got {repeats}")
    config = config or get_current_config()
    dataset = apply_hop_labels(read_questions(data, **reading), analysis)
    image_directory = resolve_image_directory(dataset, images)
    module = _load_answering_program(program, config, dataset.multiple_choice)
    input_columns = resolve_input_columns(dataset, inputs, module)
    group_columns = resolve_group_columns(dataset, by)
    scorer = build_scorer(metric or dataset.metric, config, image_directory)
    metadata = describe_environment(config, image_directory) | {
        "program_name": get_program_name(module),
        "data_name": dataset.file.name,
        "metric": scorer.name,
        "git": read_program_git_state(module),
    }
    with open_workers(config) as workers:
        identity = {
            "command": "eval",
            "data": describe_data(dataset),
            "inputs": list(input_columns) or None,
            "program": describe_program(module),
            "program_state": describe_program_state(module),
            **workers.broadcast(partial(describe_backends, module)),
            "grounder": config.grounder.model_dump(mode="json"),
            "grounder_files": hash_grounder_files(config.grounder),
            "analysis": analysis and compute_fingerprint([(sample.hops, sample.type) for sample in dataset.examples]),
            "prompts_sha256": _hash_prompts(dataset),
            "seed": seed or None,
        }
        with _open_repeats(Path(out), identity, metadata, repeats) as runs:
            for run in runs:
                _validate_same_questions(run, dataset)
                if len(run.rows) < len(dataset.examples):
                    run.validate_resumable()
            first_run = runs[0]
            keeps_scores = not metric and all(can_keep_scores(run, dataset, scorer) for run in runs)
            if not metric and not keeps_scores and first_run.manifest["metric"] != scorer.name:
                run_metric = get_run_metric(first_run.manifest, dataset, first_run.directory)
                scorer = build_scorer(run_metric, config, image_directory)
            repeat_functions = []
            for repeat_index, run in enumerate(runs):
                # Rows are scored as they finish only by a built-in metric, and only if the finished rows have the same.
                row_scorer = scorer if scorer.is_builtin and run.manifest["metric"] == scorer.name else None
                build_row = partial(_answer_sample, module, dataset.task, input_columns, row_scorer, seed, repeat_index)
                build_failed_row = partial(_build_failed_row, row_scorer)
                arguments = (run, dataset.examples, image_directory, build_row, build_failed_row, workers)
                repeat_functions.append(partial(run_samples, *arguments))
            if repeats == 1:  # a direct call can join the run group of an enclosing suite
                repeat_functions[0]()
            else:
                run_interleaved(repeat_functions)
            image_digests = {sample_id: row.get("image_sha256") for sample_id, row in first_run.rows.items()}
            overlap = count_overlap(module, dataset.examples, image_digests, config)
            summary = finish_evaluation(runs, dataset, None if keeps_scores else scorer, group_columns, overlap)
            rows_by_repeat = [[run.rows[sample.id] for sample in dataset.examples] for run in runs]
            return build_summary(summary, merge_repeat_rows(rows_by_repeat))


@contextmanager
def _open_repeats(
    directory: Path, identity: Mapping[str, Any], metadata: Mapping[str, Any], repeat_count: int
) -> Iterator[list[RunWriter]]:
    """Open the run of each repeat. The first, in `directory` itself, records their number and their total timing."""
    with ExitStack() as stack:
        first_run = stack.enter_context(open_run(directory, identity, metadata))
        first_run.set_repeat_count(repeat_count)
        for index in range(1, repeat_count):
            repeat_identity = {**identity, "repeat": index + 1}
            repeat_metadata = {**metadata, "metric": first_run.manifest["metric"]}
            repeat = open_run(get_repeat_directory(directory, index), repeat_identity, repeat_metadata)
            first_run.later_repeats.append(stack.enter_context(repeat))
        yield [first_run, *first_run.later_repeats]


def _load_answering_program(program: Program, config: Config, multiple_choice: bool) -> dspy.Module:
    module = attach_trained_models(load_program(program), config)
    validate_answerer_model(config, module)
    validate_answering_program(module, multiple_choice)
    return module


def _hash_prompts(dataset: Dataset) -> str:
    """Hash what the task builds from each sample, so that an edited task cannot continue a run."""
    digest = hashlib.sha256()
    for sample in dataset.examples:
        question = dataset.task.build_question(sample)
        digest.update(ascii((str(question), question.prompt, sample.choices)).encode())
    return digest.hexdigest()


def _validate_same_questions(run: RunWriter, dataset: Dataset) -> None:
    """Reject a run of the same file that was read with other options, and so has other ids or images."""
    samples_by_id = {sample.id: sample for sample in dataset.examples}
    for sample_id, row in run.rows.items():
        sample = samples_by_id.get(sample_id)
        if sample is None or row["question"] != sample.question or row["image"] != sample.image:
            raise InputError(
                f"{run.directory}: its question {sample_id} is not the one in {dataset.file}; choose another directory"
            )


def _answer_sample(
    module: dspy.Module,
    task: Task,
    input_columns: InputColumns,
    scorer: Scorer | None,
    seed: int,
    repeat_index: int,
    sample: Sample,
    image: Any,
) -> ResultRow:
    start_time = time.perf_counter()
    with open_sampling_scope(seed, repeat_index, sample.id):
        prediction = module(**build_program_inputs(task, sample, image, input_columns))
    seconds = time.perf_counter() - start_time
    outputs = serialize_prediction(prediction)
    response = prediction.get("answer")
    if response is None:
        raise InputError("the program's prediction has no `answer`")
    response_text = require_response_text(response)
    answer = task.answer_in(response_text, sample, False)
    score = scorer.score(sample, answer, outputs) if scorer and sample.answers and sample.counted else None
    return {
        **build_sample_row(sample, answer, score),
        "response": response if isinstance(response, str) else response_text,
        "path": outputs.get("path", []),
        "logprob": outputs.get("logprob"),
        "outputs": {name: value for name, value in outputs.items() if name not in ("path", "logprob")},
        "seconds": round(seconds, 4),
    }


def _build_failed_row(scorer: Scorer | None, sample: Sample) -> ResultRow:
    score = 0.0 if scorer and sample.answers and sample.counted else None
    return {**build_sample_row(sample, None, score), "response": None, "path": []}
