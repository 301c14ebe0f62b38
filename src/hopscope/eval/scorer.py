"""Build a `Scorer` from a metric's name, a user's function or the judge, and score a data set's answers with it."""

import hashlib
import math
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean
from types import FunctionType
from typing import Any, TypedDict

from hopscope.config import DEFAULT_MODEL, Config, EngineSettings, ModelSettings
from hopscope.core.sample import Sample
from hopscope.data.embedded_images import resolve_image_path
from hopscope.errors import HopscopeError, InputError, find_hopscope_cause
from hopscope.tasks.dataset import Dataset
from hopscope.tasks.extraction import UNPARSED
from hopscope.tasks.metrics import METRICS, score_choice
from hopscope.tasks.task import Task
from hopscope.user_code import find_imported_files, resolve_object

ProgramOutputs = Mapping[str, Any]  # A program's outputs, with `answer` as the program returned it.
_HASH_LENGTH = 12
_MIN_JUDGE_PARAMETERS = 1_000_000_000  # Smaller models reject most correct answers that are worded differently.


@dataclass(frozen=True)
class Scorer:
    """A metric in the form that evaluation calls.

    Attributes:
        name: The name that a run records. For a function or a judge, it includes a hash of the implementation.
        score: Returns a score from 0 to 1, given the sample, the extracted answer and the program's outputs.
        is_builtin: Whether it is one of `METRICS`, which are fast and call no model.
        config: The configuration to put into effect while scoring.
        has_unknown_state: Whether it depends on something that the hash in `name` cannot cover.
    """

    name: str
    score: Callable[[Sample, str, ProgramOutputs], float]
    is_builtin: bool = False
    config: Config | None = None
    has_unknown_state: bool = False


class ExtractionSummary(TypedDict):
    """The keys of a summary that describe answer extraction.

    Attributes:
        no_choice: The number of responses from which no choice, or no answer of the required form, was extracted.
        ambiguous: The number of responses that give several answers. None of those answers is picked.
        extracted_accuracy: The accuracy with hopscope's extractor in place of the benchmark's official parser. None
            unless that changes a score.
    """

    no_choice: int
    ambiguous: int
    extracted_accuracy: float | None


def build_scorer(metric: Any, config: Config | None = None, image_directory: Path | None = None) -> Scorer:
    """Build the scorer for a metric.

    Args:
        metric: A name in `METRICS`, `judge`, a saved judge's file, `file.py:function`, a function or a `JudgeAnswer`.
        config: The configuration for a metric that calls a model.
        image_directory: The directory of the images that a user's function receives.

    Returns:
        The scorer.

    Raises:
        InputError: If `metric` is none of those, or if the judge would fall back to a model that is too small.
    """
    name = str(metric).lower() if isinstance(metric, str | Path) else ""
    if name in METRICS:
        builtin = METRICS[name]
        return Scorer(name, lambda sample, answer, _: builtin(sample, answer), is_builtin=True)
    if name == "judge" or name.endswith(".json"):
        return _build_judge_scorer(metric, config)
    function = resolve_object(metric, "metric", dict.fromkeys([*METRICS, "judge"]))
    if type(function).__name__ == "JudgeAnswer":
        return _build_judge_scorer(function, config)
    if not callable(function):
        raise InputError(f"{metric}: is not a function")
    return _build_function_scorer(function, config, image_directory)


def score_samples(
    dataset: Dataset, scorer: Scorer, answers: Mapping[str, str | None], outputs: Mapping[str, ProgramOutputs]
) -> dict[str, float]:
    """Score the samples that have gold answers and are counted.

    Args:
        dataset: The samples and their task.
        scorer: The metric.
        answers: The extracted answers, by id. A sample whose answer is None or absent scores 0.
        outputs: The program's outputs, by id, for a user's function.

    Returns:
        The scores by id, after the task has combined the rows that form one question.
    """
    samples = [sample for sample in dataset.examples if sample.answers and sample.counted]

    def score_sample(sample: Sample) -> float:
        answer = answers.get(sample.id)
        return 0.0 if answer is None else scorer.score(sample, answer, outputs.get(sample.id, {}))

    if scorer.is_builtin:
        scores = list(map(score_sample, samples))
    else:  # It may call a model. These imports load DSPy, which `score` otherwise does not need.
        from hopscope.runtime.progress import map_with_progress
        from hopscope.runtime.session import using

        with using(scorer.config) if scorer.config else nullcontext():
            scores = map_with_progress(score_sample, samples, "Scoring")
    return dataset.task.combine({sample.id: score for sample, score in zip(samples, scores, strict=True)}, samples)


def summarize_extraction(
    dataset: Dataset,
    scorer: Scorer,
    responses: Mapping[str, str | None],
    prefer_letter: bool,
) -> ExtractionSummary:
    """Count the responses that yield no answer, and compare the task's parser with hopscope's extractor.

    Args:
        dataset: The samples and their task.
        scorer: The metric. Only a built-in one is applied a second time.
        responses: The responses without reasoning blocks, by id. None, blank or absent is a failed sample.
        prefer_letter: The value that was passed to `Task.answer_in`.

    Returns:
        The counts, and the accuracy with hopscope's extractor if it differs for any sample.
    """
    task = dataset.task
    has_own_parser = type(task).answer_in.__qualname__ != Task.answer_in.__qualname__
    summary = ExtractionSummary(no_choice=0, ambiguous=0, extracted_accuracy=None)
    official_answers: dict[str, str | None] = {}
    extracted_answers: dict[str, str | None] = {}
    for sample in dataset.examples:
        response = responses.get(sample.id)
        if response is None or not response.strip():
            continue
        extraction = task.extract_answer(response, sample, prefer_letter)
        official = task.answer_in(response, sample, prefer_letter) if has_own_parser else extraction.answer
        is_undecided = official in (UNPARSED, extraction.answer)
        summary["no_choice"] += official == UNPARSED or (is_undecided and extraction.status == "unparsed")
        summary["ambiguous"] += is_undecided and extraction.status == "ambiguous"
        official_answers[sample.id] = official
        extracted_answers[sample.id] = official if extraction.status == "unparsed" else extraction.answer
    if scorer.is_builtin and extracted_answers != official_answers:
        scores = score_samples(dataset, scorer, extracted_answers, {})
        if scores != score_samples(dataset, scorer, official_answers, {}):
            summary["extracted_accuracy"] = 100 * fmean(scores.values())
    return summary


def has_capable_judge(config: Config) -> bool:
    """Tell whether the user has named `judge.model`, or the model that the role falls back to is not a small one."""
    is_named = config.judge is not None and "model" in config.judge.model_fields_set
    return is_named or not is_too_small_to_judge(config.judge or config.vlm, config.engine)


def is_too_small_to_judge(model: ModelSettings, engine: EngineSettings) -> bool:
    """Tell whether `model` is the built-in one, or is known to have fewer than a billion parameters."""
    from hopscope.backends.models import get_shared_engine

    if model.model == DEFAULT_MODEL:
        return True
    parameter_count = get_shared_engine(model, engine).get_parameter_count()
    return parameter_count is not None and parameter_count < _MIN_JUDGE_PARAMETERS


def _build_judge_scorer(program: Any, config: Config | None) -> Scorer:
    from hopscope.backends.disk_cache import compute_fingerprint
    from hopscope.programs.answer_judge import JudgeAnswer
    from hopscope.runtime.program_identity import describe_program, describe_program_state
    from hopscope.runtime.program_io import load_program
    from hopscope.runtime.session import get_current_config

    judge = load_program(program)
    if not isinstance(judge, JudgeAnswer):
        raise InputError(f"{program}: is not a saved judge; hopscope save-program judge writes one")
    config = config or get_current_config()
    model = config.judge or config.vlm.model_copy(update={"temperature": None})  # a verdict is not sampled
    if judge.predict.lm is None and not has_capable_judge(config):
        raise InputError(
            f"the judge metric would fall back to {model.model}, which is too small to judge answers; "
            "name a larger model with --set judge.model=NAME, or in the config's [judge] section"
        )

    def score(sample: Sample, answer: str, outputs: ProgramOutputs) -> float:
        if answer == UNPARSED or not answer:
            return 0.0
        is_equal = score_choice(sample, answer)
        if is_equal or sample.choices:  # There is no difference in wording to judge.
            return is_equal
        gold_answers = list(dict.fromkeys(sample.answers))
        return float(judge(question=sample.question, gold_answers=gold_answers, given_answer=answer).correct)

    settings = [model.system_prompt, model.reasoning_effort, model.temperature, model.extra_body]
    settings.append(describe_program_state(judge))
    # Unset values are omitted, so that the name equals that in runs of release 0.4.0.
    optional_parts = [settings] if any(settings) else []
    version = compute_fingerprint(describe_program(judge), model.model, model.revision, *optional_parts)[:_HASH_LENGTH]
    return Scorer(f"judge {version}", score, config=Config(vlm=model, engine=config.engine, guide="off"))


def _build_function_scorer(function: Callable[..., Any], config: Config | None, image_directory: Path | None) -> Scorer:
    import dspy

    from hopscope.data.image_file import ImageFile
    from hopscope.runtime.state_fingerprint import compute_state_fingerprint

    named = function.func if isinstance(function, partial) else function
    name = getattr(named, "__qualname__", type(named).__qualname__)

    def build_example(sample: Sample) -> dspy.Example:
        image = None
        if image_directory and sample.image:
            image = ImageFile(resolve_image_path(image_directory, sample.image))
        fields = {
            "id": sample.id,
            "question": sample.question,
            "answer": sample.answer,
            "answers": list(sample.answers),
            "image": image,
            "choices": sample.choices and list(sample.choices),
            "hops": sample.hops,
        }
        return dspy.Example({**sample.metadata, **fields}).with_inputs("image", "question")

    def score(sample: Sample, answer: str, outputs: ProgramOutputs) -> float:
        example = build_example(sample)
        given_answer = answer if sample.choices else outputs.get("answer", answer)
        prediction = dspy.Prediction(**{**outputs, "answer": given_answer})
        try:
            result = function(example, prediction)
            value = float(getattr(result, "score", result))
        except Exception as error:
            cause = find_hopscope_cause(error)
            if isinstance(cause, HopscopeError):
                raise cause from None
            raise InputError(
                f"the metric {name} failed on question {sample.id}: {type(error).__name__}: {error}"
            ) from error
        if not (math.isfinite(value) and 0 <= value <= 1):
            raise InputError(f"the metric {name} gave {value} for question {sample.id}; a score is from 0 to 1")
        return value

    state = compute_state_fingerprint(function)
    sources = _read_source_files(named)
    # A lambda or a nested function shares its name and its file with others.
    is_named_function = isinstance(function, FunctionType) and "<" not in name
    if state.has_values or not (is_named_function and sources):
        sources.append(state.digest.encode())
    version = hashlib.sha256(b"".join(sources)).hexdigest()[:_HASH_LENGTH]
    return Scorer(f"{name} {version}", score, config=config, has_unknown_state=state.unknown_dependency is not None)


def _read_source_files(function: Any) -> list[bytes]:
    """Read the file of a function and the user files that it imports. A function from a prompt has none."""
    code = getattr(function, "__code__", None)
    if code is None or not Path(code.co_filename).is_file():
        return []
    return [path.read_bytes() for path in sorted(find_imported_files(Path(code.co_filename).absolute()))]
