"""Define the subcommands of `hopscope train`: answerer, triplets and generator."""

from pathlib import Path
from typing import Annotated

from typer import Option, Typer

import hopscope
from hopscope.cli import options
from hopscope.cli.cost_options import add_cost_options
from hopscope.cli.exit_status import exit_with_result, handle_library_errors
from hopscope.cli.output import JsonObject, print_output

app = Typer(help="Fine-tune a model. Rerun a command to resume it.", no_args_is_help=True)

ModelDirectory = Annotated[Path, Option("--out", metavar="DIR", help="The model directory to write.")]
EpochCount = Annotated[int | None, Option("--epochs", min=1, help="Number of training epochs.")]
LearningRate = Annotated[float | None, Option("--learning-rate", help="Peak learning rate.")]
BatchSize = Annotated[int | None, Option("--batch-size", min=1, help="Number of questions per optimizer step.")]
LoraRank = Annotated[int | None, Option("--lora-rank", min=0, help="LoRA rank, or 0 for full fine-tuning.")]


@app.command("answerer")
@add_cost_options
def train_answerer(
    data: options.DataPath,
    out: ModelDirectory,
    images: options.ImageDirectory = None,
    program: Annotated[
        str, Option(metavar="P", help="The program to train for: apcot, cot, direct, ktprompt, or a saved one of them.")
    ] = "apcot",
    preset: Annotated[str, Option(metavar="NAME", help="The hyperparameter preset: lora, full or paper.")] = "lora",
    epochs: EpochCount = None,
    learning_rate: LearningRate = None,
    batch_size: BatchSize = None,
    lora_rank: LoraRank = None,
    seed: options.RandomSeed = 0,
    task: options.TaskName = None,
    columns: options.ColumnRoles = None,
    answers: options.AnswerFile = None,
    limit: options.QuestionLimit = None,
    multiple_choice: options.MultipleChoiceFlag = False,
    config_file: options.ConfigFile = None,
    overrides: options.ConfigOverrides = None,
    as_json: options.JsonFlag = False,
) -> None:
    """Fine-tune a copy of the VLM to answer from the base model's rationales."""
    with handle_library_errors():
        result = hopscope.train_answerer(
            data,
            out=out,
            images=images,
            program=program,
            config=hopscope.load_config(config_file, overrides or ()),
            preset=preset,
            task=task,
            columns=columns,
            answers=answers,
            limit=limit,
            multiple_choice=multiple_choice,
            epochs=epochs,
            learning_rate=learning_rate,
            batch_size=batch_size,
            lora_rank=lora_rank,
            seed=seed,
        )
    exit_with_result(result, as_json, _print_training_result, failed=result["errors"] > 0)


@app.command("triplets")
@add_cost_options
def train_triplets(
    data: options.DataPath,
    out: ModelDirectory,
    paths: Annotated[
        str, Option(metavar="SOURCE", help="The source of target paths: program (gold) or ktprompt (a teacher model).")
    ] = "program",
    student: Annotated[str, Option(metavar="MODEL", help="The model to train.")] = "google/flan-t5-small",
    epochs: EpochCount = None,
    learning_rate: LearningRate = None,
    batch_size: BatchSize = None,
    lora_rank: LoraRank = None,
    seed: options.RandomSeed = 0,
    limit: options.QuestionLimit = None,
    config_file: options.ConfigFile = None,
    overrides: options.ConfigOverrides = None,
    as_json: options.JsonFlag = False,
) -> None:
    """Distill KtPrompt into a small model."""
    with handle_library_errors():
        result = hopscope.train_triplets(
            data,
            out=out,
            paths=paths,
            student=student,
            config=hopscope.load_config(config_file, overrides or ()),
            limit=limit,
            epochs=epochs,
            learning_rate=learning_rate,
            batch_size=batch_size,
            lora_rank=lora_rank,
            seed=seed,
        )
    exit_with_result(result, as_json, _print_training_result, failed=result["errors"] > 0)


@app.command("generator")
@add_cost_options
def train_generator(
    data: options.DataPath,
    out: ModelDirectory,
    images: options.ImageDirectory = None,
    preset: Annotated[str, Option(metavar="NAME", help="The hyperparameter preset: small or paper.")] = "small",
    vision: Annotated[
        str | None, Option(metavar="MODEL", help="A ViT or CLIP model that replaces the preset's vision encoder.")
    ] = None,
    language: Annotated[
        str, Option(metavar="MODEL", help="A GPT-2 model with the vision encoder's hidden size.")
    ] = "distilbert/distilgpt2",
    without: Annotated[
        str | None, Option(metavar="PART", help="The input to ablate: image, rewriting or answer.")
    ] = None,
    epochs: EpochCount = None,
    learning_rate: LearningRate = None,
    batch_size: BatchSize = None,
    seed: options.RandomSeed = 0,
    limit: options.QuestionLimit = None,
    config_file: options.ConfigFile = None,
    overrides: options.ConfigOverrides = None,
    as_json: options.JsonFlag = False,
) -> None:
    """Train MultiStepGen's question generator on GQA's questions."""
    with handle_library_errors():
        result = hopscope.train_generator(
            data,
            out=out,
            images=images,
            config=hopscope.load_config(config_file, overrides or ()),
            preset=preset,
            vision=vision,
            language=language,
            without=without,
            limit=limit,
            epochs=epochs,
            learning_rate=learning_rate,
            batch_size=batch_size,
            seed=seed,
        )
    exit_with_result(result, as_json, _print_training_result, failed=result["errors"] > 0)


def _print_training_result(result: JsonObject) -> None:
    losses = result["losses"]
    loss_note = f" The loss went from {losses[0]:.3f} to {losses[-1]:.3f}." if losses else ""
    print_output(f"Trained on {result['n']} questions in {result['steps']} steps.{loss_note}")
    if result["errors"]:
        print_output(f"Skipped because of errors: {result['errors']}")
    program_option = f"--program {result['program_name']} " if "program_name" in result else ""
    print_output(f"Use it with: {program_option}--set {result['role']}.model={result['out']}")
