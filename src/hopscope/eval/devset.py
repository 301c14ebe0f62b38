"""Provide a data set and its metric in the form that `dspy.Evaluate` and DSPy's optimizers take."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self, Unpack

import dspy

from hopscope.core.sample import Sample
from hopscope.data.cells import parse_list, parse_text
from hopscope.data.files import suspend_garbage_collection
from hopscope.eval.program_inputs import InputColumns, build_program_inputs, serialize_prediction
from hopscope.eval.scorer import Scorer, build_scorer
from hopscope.runtime.runner import get_sample_images, resolve_image_directory, sort_by_image
from hopscope.tasks.dataset import Dataset
from hopscope.tasks.question_reader import ReadOptions, read_questions
from hopscope.tasks.registry import TASKS
from hopscope.tasks.responses import get_response_text
from hopscope.tasks.task import Task


@dataclass
class _ScoringContext:
    """What the examples of one data set share for scoring."""

    task: Task
    metric: Any
    image_directory: Path

    @cached_property
    def scorer(self) -> Scorer:
        return build_scorer(self.metric, image_directory=self.image_directory)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "scorer"}  # a closure cannot be pickled


class _TaskLabel(str):
    """An example's `task` field: the task's name, which also carries the sample and how to score it.

    Optimizers copy only an example's fields, and `dspy.Module.save` writes them as JSON, so the field is a string.
    """

    sample: Sample
    context: _ScoringContext

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


@suspend_garbage_collection()
def load_devset(data: Any, images: str | Path | None = None, **reading: Unpack[ReadOptions]) -> list[dspy.Example]:
    """Read the scored questions of a data set as DSPy examples.

    Args:
        data: Anything that `read_questions` reads.
        images: The directory of the images. The default is the directory of `data`.
        **reading: The options of `read_questions`.

    Returns:
        The examples, sorted by image. Their inputs are those that `evaluate` passes; the gold fields are labels.
    """
    dataset = read_questions(data, **reading)
    context = _ScoringContext(dataset.task, dataset.metric, resolve_image_directory(dataset, images).absolute())
    samples = [sample for sample in dataset.examples if sample.answers and sample.counted]
    return [_build_example(sample, context, None) for sample in sort_by_image(samples)]


def build_dspy_example(
    sample: Sample, dataset: Dataset, image_directory: Path, input_columns: InputColumns | None = None
) -> dspy.Example:
    """Convert one sample as `load_devset` does.

    Args:
        sample: The sample.
        dataset: Its data set.
        image_directory: The directory of its images.
        input_columns: Metadata columns that the program also receives.

    Returns:
        The example.
    """
    return _build_example(sample, _ScoringContext(dataset.task, dataset.metric, image_directory), input_columns)


def answer_metric(example: dspy.Example, prediction: dspy.Prediction, *_: Any, **__: Any) -> float:
    """Score one prediction as `evaluate` scores one row.

    Args:
        example: An example from `load_devset`, or one of your own, which needs only an `answer`.
        prediction: The program's prediction, with its `answer`.

    Returns:
        The score, from 0 to 1. A blank answer scores 0.
    """
    metric = example.get("metric", "normalized")
    label = example.get("task")
    if callable(metric) and not isinstance(label, _TaskLabel):
        return float(metric(example, prediction))
    response = "" if prediction.answer is None else get_response_text(prediction.answer)
    if not response.strip():
        return 0.0
    task: Task | type[Task]
    if isinstance(label, _TaskLabel):
        task = label.context.task
        sample = label.sample
        scorer = label.context.scorer if metric == label.context.metric else build_scorer(metric)
    else:
        task = TASKS.get(label, Task)
        sample = Sample(id="", image="", question=str(example.get("question") or ""), metadata=dict(example))
        scorer = build_scorer(metric)
    # The example's own fields take precedence, since the user may have edited them.
    choices = example.get("choices")
    gold_answers = example.get("answers") or parse_list(example.answer)
    sample = replace(sample, answers=tuple(map(parse_text, gold_answers)), choices=tuple(choices) if choices else None)
    outputs = {} if scorer.is_builtin else serialize_prediction(prediction) | {"answer": response}
    return scorer.score(sample, task.answer_in(response, sample, False), outputs)


def _build_example(sample: Sample, context: _ScoringContext, input_columns: InputColumns | None) -> dspy.Example:
    inputs = build_program_inputs(
        context.task, sample, get_sample_images(sample, context.image_directory), input_columns
    )
    task_label = _TaskLabel(context.task.name)
    task_label.sample = sample
    task_label.context = context
    labels = {
        "id": sample.id,
        "answer": sample.answer,
        "answers": sample.answers,
        "hops": sample.hops,
        "metric": context.metric,
        "task": task_label,
    }
    return dspy.Example({**sample.metadata, **inputs, **labels}).with_inputs(*inputs)
