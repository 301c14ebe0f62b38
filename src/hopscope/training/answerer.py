"""Fine-tune a copy of the VLM to answer from the base model's rationales (II-MMR, section 4.4)."""

from functools import partial
from pathlib import Path
from typing import Any

import dspy

from hopscope.backends.answer_format import select_answer_format
from hopscope.backends.call_recording import record_calls
from hopscope.backends.checkpoint import Checkpoint
from hopscope.backends.generation import GenerationRequest
from hopscope.backends.prompt_formatter import get_formatter
from hopscope.backends.response_scope import use_response_scope
from hopscope.config import Config
from hopscope.core.sample import Sample
from hopscope.errors import InputError
from hopscope.eval.overlap import compute_sample_hashes
from hopscope.eval.program_inputs import build_program_inputs
from hopscope.runtime.program_identity import describe_program
from hopscope.runtime.program_io import Program, load_program
from hopscope.runtime.program_registry import get_program_name
from hopscope.runtime.run_manifest import describe_data
from hopscope.runtime.runner import get_sample_images, resolve_image_directory, sort_by_image
from hopscope.runtime.session import describe_models, get_current_config
from hopscope.runtime.trained_models import attach_trained_models
from hopscope.signatures.forms import FieldValues, ShortAnswerForm
from hopscope.tasks.column_roles import ColumnOverrides
from hopscope.tasks.dataset import Dataset
from hopscope.tasks.question_reader import read_questions
from hopscope.training.labeling import label_samples
from hopscope.training.model_directory import run_training
from hopscope.training.presets import build_training_config
from hopscope.training.records import TrainingExample, TrainingIdentity, TrainingResult, TrainingStatistics

_SUPPORTED_PROGRAMS = ("apcot", "cot", "direct", "ktprompt")


@use_response_scope(Path)
def train_answerer(
    data: str | Path,
    *,
    out: str | Path,
    images: str | Path | None = None,
    program: Program = "apcot",
    config: Config | None = None,
    preset: str | None = None,
    task: str | None = None,
    columns: ColumnOverrides = None,
    answers: str | Path | None = None,
    limit: int | None = None,
    multiple_choice: bool = False,
    **changes: Any,
) -> TrainingResult:
    """Train a model for `answerer.model` on the last call of a program, or resume an interrupted run.

    Args:
        data: The questions, with gold answers.
        out: The model directory to write.
        images: The image directory.
        program: `apcot`, `cot`, `direct`, `ktprompt`, or a saved copy of one of them.
        config: Its `vlm` is the base model, and must be local. The default is the config in effect.
        preset: `lora` (the default), `full` or `paper`.
        task: The task, if it is not to be detected from the data.
        columns: Assigns columns to roles.
        answers: A separate file of gold answers.
        limit: The maximum number of questions to read.
        multiple_choice: Whether to use A-OKVQA's multiple-choice setting.
        **changes: Overrides for the preset: `epochs`, `learning_rate`, `batch_size`, `lora_rank` or `seed`.

    Returns:
        The contents of `training.json`, and the model directory under `out`.

    Raises:
        InputError: An argument is invalid, the data has no usable question, or `out` holds another run.
    """
    config = (config or get_current_config()).model_copy(update={"answerer": None})
    training_config = build_training_config("answerer", preset, changes)
    module = attach_trained_models(load_program(program), config)
    program_name = get_program_name(module)
    if program_name not in _SUPPORTED_PROGRAMS:
        raise InputError(f"`program` must be one of {', '.join(_SUPPORTED_PROGRAMS)}, got {program_name}")
    if config.vlm.is_managed_server:  # training loads the same weights in this process
        config = config.model_copy(update={"vlm": config.vlm.model_copy(update={"backend": "local"})})
    if config.vlm.backend != "local":
        raise InputError(f"training needs the VLM's weights, so vlm.backend must be local, got {config.vlm.backend}")
    dataset = read_questions(
        data, task=task, columns=columns, answers=answers, multiple_choice=multiple_choice, limit=limit
    )
    image_directory = resolve_image_directory(dataset, images)
    samples = sort_by_image(sample for sample in dataset.examples if sample.answers)
    if not samples:
        raise InputError(f"{data}: has no gold answers to train on")
    output_directory = Path(out)

    def train() -> TrainingStatistics:
        from hopscope.training.trainer import fine_tune_model  # Imports torch.

        build_example = partial(build_answerer_example, module, dataset, image_directory)
        examples = label_samples(build_example, samples, config, "Rationales")
        if not examples:
            raise InputError(f"{data}: the program failed on every question")
        checkpoint = Checkpoint.resolve(config.vlm)
        metrics = fine_tune_model(checkpoint, examples, training_config, output_directory, config.engine)
        return TrainingStatistics(
            steps=metrics.steps,
            losses=metrics.losses,
            n=len(examples),
            errors=len(samples) - len(examples),
            seen=" ".join(sorted(compute_sample_hashes(samples, image_directory))),
        )

    identity = TrainingIdentity(
        role="answerer",
        program_name=program_name,
        program=describe_program(module),
        data=describe_data(dataset),
        models=describe_models(config),
        recipe=training_config.model_dump(),
    )
    return run_training(output_directory, identity, train)


def build_answerer_example(
    module: dspy.Module, dataset: Dataset, image_directory: Path, sample: Sample
) -> TrainingExample:
    """Run a program as `evaluate` does, and pair the request of its last call with the gold answer.

    Args:
        module: A program whose last call generates the answer. It does not receive the gold answer.
        dataset: Provides the task's prompt.
        image_directory: Where the sample's images are.
        sample: A sample with a gold answer.

    Returns:
        The request as it was sent, and the gold answer in the format that it asks for.
    """
    inputs = build_program_inputs(dataset.task, sample, get_sample_images(sample, image_directory))
    trace: list[Any] = []
    with dspy.context(trace=trace), record_calls() as call_log:
        module(**inputs)
    predictor, predictor_inputs, _ = trace[-1]
    completion = _format_completion(predictor.signature, predictor_inputs, str(sample.answer))
    return TrainingExample(GenerationRequest.from_request(call_log.calls[-1].request), completion)


def _format_completion(signature: type[dspy.Signature], inputs: FieldValues, gold_answer: str) -> str:
    """Format a gold answer as the completion of a call: an option letter, a choice's text, or a short answer."""
    declared_form = get_formatter(signature).forms["answer"]
    assert isinstance(declared_form, ShortAnswerForm)  # True for each of the supported programs.
    answer_format = select_answer_format(signature.instructions, declared_form, inputs)
    completion = " ".join(answer_format.format_answer(inputs, gold_answer).split())
    form = answer_format.form
    # Chat models capitalize a plain answer and end it with a period. A target in that style spends no training on
    # formatting. Other answers, such as "amazon.com", "iPhone" or "3.5", stay verbatim: that style would alter them.
    is_plain_phrase = completion.islower() and completion.replace(" ", "").isalpha()
    if not isinstance(form, ShortAnswerForm) or not is_plain_phrase:
        return completion
    return completion.capitalize() + ("" if form.keeps_final_period else ".")
