"""Build the arguments that a program receives for a sample, and serialize the prediction that it returns."""

from collections.abc import Iterable, Mapping
from typing import Any

import dspy

from hopscope.core.sample import Sample
from hopscope.data.cells import normalize_column_name
from hopscope.data.column_names import is_gold_column
from hopscope.data.serialization import to_serializable
from hopscope.errors import InputError
from hopscope.eval.summary import match_columns
from hopscope.runtime.program_registry import accepts_argument
from hopscope.tasks.dataset import Dataset
from hopscope.tasks.task import Task

InputColumns = Mapping[str, bool]  # for each `--input` column, whether `forward` has a parameter of that name


def resolve_input_columns(dataset: Dataset, inputs: Iterable[str], module: dspy.Module) -> dict[str, bool]:
    """Resolve the `--input` options.

    Args:
        dataset: The data set.
        inputs: The names of the metadata columns that the program also receives, or one name.
        module: The program.

    Returns:
        For each column, spelled as in the file, whether the program takes it as an argument.

    Raises:
        InputError: If a column does not exist, or holds gold answers.
    """
    names = [inputs] if isinstance(inputs, str) else list(inputs)
    for name in names:
        key = normalize_column_name(name)
        if is_gold_column(key) or key == dataset.named_columns.get("answer"):
            raise InputError(f"--input {name}: that column holds gold answers, which a program never gets")
    columns = match_columns(names, dataset.get_metadata_columns(), dataset.file)
    return {column: accepts_argument(module, normalize_column_name(column)) for column in columns}


def build_program_inputs(
    task: Task, sample: Sample, image: Any, input_columns: InputColumns | None = None
) -> dict[str, Any]:
    """Build all that a program sees of a sample. It never includes the gold answer.

    Args:
        task: The sample's task, which builds the question and the benchmark's prompt.
        sample: The sample.
        image: Its image, a list of its images, or None.
        input_columns: Further columns. One that is not an argument becomes a `Name: value` line before the question.

    Returns:
        The keyword arguments of the program's `forward`.
    """
    inputs: dict[str, Any] = {"image": image, "question": None}
    if sample.choices:
        inputs["choices"] = list(sample.choices)
    context_lines = []
    for column, is_argument in (input_columns or {}).items():
        value = sample.metadata.get(column)
        if is_argument:
            inputs[normalize_column_name(column)] = value
        elif value is not None and value != sample.hint:  # the question already includes the hint
            context_lines.append(f"{column[:1].upper()}{column[1:]}: {value}")
    inputs["question"] = task.build_question(sample).prepend("\n".join(context_lines))
    return inputs


def serialize_prediction(prediction: dspy.Prediction) -> dict[str, Any]:
    """Convert a program's prediction to JSON, raising `InputError` if the program returned another type."""
    if not isinstance(prediction, dspy.Example | dict):
        raise InputError(f"the program returned a {type(prediction).__name__}, not a dspy.Prediction")
    return {name: to_serializable(value) for name, value in prediction.items()}
