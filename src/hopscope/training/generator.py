"""Train MultiStepGen's question generator on DVQA examples: pairs of a reasoning chain and a GQA question."""

import json
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hopscope.backends.checkpoint import Checkpoint
from hopscope.backends.dry_run import finish_dry_run
from hopscope.backends.models import unload_models
from hopscope.backends.prompt_formatter import build_training_request
from hopscope.backends.response_scope import use_response_scope
from hopscope.config import Config, ModelSettings
from hopscope.data.files import write_atomically
from hopscope.data.image_file import ImageFile, to_lazy_image
from hopscope.errors import ImageError, InputError, format_unknown_name
from hopscope.programs.multistepgen import MultiStepGen, build_generator_inputs
from hopscope.runtime.progress import map_with_progress
from hopscope.runtime.run_manifest import describe_data
from hopscope.runtime.runner import resolve_image_directory
from hopscope.runtime.session import get_current_config, using
from hopscope.signatures.question_generation import FollowTemplate
from hopscope.tasks.dvqa import DvqaExample, read_dvqa
from hopscope.training.model_directory import CHECKPOINT_DIRECTORY_NAME, run_training
from hopscope.training.presets import build_training_config
from hopscope.training.records import TrainingExample, TrainingIdentity, TrainingResult, TrainingStatistics

logger = logging.getLogger(__name__)

ABLATIONS = ("image", "rewriting", "answer")
DEFAULT_LANGUAGE_MODEL = "distilbert/distilgpt2"
VISION_ENCODERS = {"small": "google/vit-base-patch16-224", "paper": "openai/clip-vit-base-patch16"}
# How often each preset repeats a 2-hop example. GQA has a seventh as many 2-hop questions as 1-hop questions.
_TWO_HOP_OVERSAMPLING = {"small": 3, "paper": 1}


@use_response_scope(Path)
def train_generator(
    data: str | Path,
    *,
    out: str | Path,
    images: str | Path | None = None,
    config: Config | None = None,
    preset: str = "small",
    vision: str | None = None,
    language: str = DEFAULT_LANGUAGE_MODEL,
    without: str | None = None,
    limit: int | None = None,
    **changes: Any,
) -> TrainingResult:
    """Train a model for `generator.model`, or resume an interrupted run.

    Args:
        data: A GQA question file.
        out: The model directory to write.
        images: The image directory.
        config: Provides the dtype, the device, and the model that generates missing single-hop questions.
        preset: `small` or `paper`.
        vision: A ViT or CLIP model that replaces the preset's vision encoder.
        language: A GPT-2 model with the vision encoder's hidden size.
        without: The input to ablate: `image`, `rewriting` or `answer`.
        limit: The maximum number of questions to read.
        **changes: Overrides for the preset: `epochs`, `learning_rate`, `batch_size` or `seed`.

    Returns:
        The contents of `training.json`, and the model directory under `out`.

    Raises:
        InputError: An argument is invalid, no image is readable, or `out` holds another run.
    """
    if without not in (None, *ABLATIONS):
        raise InputError(format_unknown_name("ablation", str(without), ABLATIONS))
    config = (config or get_current_config()).model_copy(update={"generator": None})
    training_config = build_training_config("generator", preset, changes)
    preset = preset.lower()
    dataset, dvqa_examples = read_dvqa(data, limit)
    output_directory = Path(out)
    image_directory = None if without == "image" else resolve_image_directory(dataset, images)
    language_checkpoint = _resolve_checkpoint(language, config)
    vision_checkpoint = _resolve_checkpoint(vision or VISION_ENCODERS[preset], config) if image_directory else None

    def train() -> TrainingStatistics:
        from hopscope.training.trainer import fine_tune_model, initialize_generator  # Imports torch.

        image_files = _open_images({example.sample.image for example in dvqa_examples}, image_directory)
        usable_examples = [example for example in dvqa_examples if example.sample.image in image_files]
        if not usable_examples:
            raise InputError(f"{image_directory}: contains none of the images of {data}")
        generated_questions = _generate_single_hop_questions(usable_examples, config)
        finish_dry_run("Training itself has no price, and is not counted.")
        _write_dvqa_file(output_directory / "dvqa.jsonl", usable_examples, generated_questions)

        training_examples: list[TrainingExample] = []
        for example in usable_examples:
            sample = example.sample
            single_hop_question = example.single_hop_question or generated_questions.get(sample.id)
            image_file = image_files[sample.image]
            inputs = build_generator_inputs(example.chain, example.answer, single_hop_question, image_file, without)
            request = build_training_request(FollowTemplate, inputs)
            copy_count = _TWO_HOP_OVERSAMPLING[preset] if _is_multi_hop(example) else 1
            training_examples += [TrainingExample(request, f" {sample.question}")] * copy_count

        untrained_directory = output_directory / CHECKPOINT_DIRECTORY_NAME / "untrained"
        initialize_generator(language_checkpoint, vision_checkpoint, untrained_directory, training_config.seed)
        checkpoint = _resolve_checkpoint(untrained_directory, config)
        metrics = fine_tune_model(checkpoint, training_examples, training_config, output_directory, config.engine)
        return TrainingStatistics(
            steps=metrics.steps,
            losses=metrics.losses,
            n=len(usable_examples),
            model_written_partners=len(generated_questions),
            errors=len(dvqa_examples) - len(usable_examples),
            images=sorted(image_files),
        )

    identity = TrainingIdentity(
        role="generator",
        without=without,
        data=describe_data(dataset),
        models={
            "language": language_checkpoint.get_identity(),
            "vision": vision_checkpoint.get_identity() if vision_checkpoint else None,
        },
        recipe=training_config.model_dump(),
    )
    return run_training(output_directory, identity, train)


def _resolve_checkpoint(model: str | Path, config: Config) -> Checkpoint:
    return Checkpoint.resolve(ModelSettings(model=str(model), dtype=config.vlm.dtype, device=config.vlm.device))


def _is_multi_hop(example: DvqaExample) -> bool:
    return len(example.chain.links) > 1


def _open_images(names: set[str], image_directory: Path | None) -> dict[str, ImageFile | None]:
    """Return the readable images by name. Without a directory, every name maps to None."""
    if image_directory is None:
        return dict.fromkeys(names)
    image_files: dict[str, ImageFile | None] = {}
    for name in sorted(names):
        try:
            image_file = ImageFile(image_directory / name)
            to_lazy_image(image_file).validate()
        except ImageError as error:
            logger.warning("skipped the questions on an unreadable image: %s", error)
        else:
            image_files[name] = image_file
    return image_files


def _generate_single_hop_questions(examples: Sequence[DvqaExample], config: Config) -> dict[str, str]:
    """Generate the first hop's question for each 2-hop example that has none in GQA. Return them by sample id."""
    generator = MultiStepGen()
    incomplete_examples = [
        example for example in examples if _is_multi_hop(example) and not example.single_hop_question
    ]

    def generate_question(example: DvqaExample) -> tuple[str, str]:
        prediction = generator(chain=example.chain.take_hops(1), answer=example.answer)
        return example.sample.id, prediction.question

    with using(config):
        questions = dict(map_with_progress(generate_question, incomplete_examples, "Single-hop questions"))
    unload_models()
    return questions


def _write_dvqa_file(path: Path, examples: Sequence[DvqaExample], generated_questions: Mapping[str, str]) -> None:
    """Write the training data as JSON Lines, with the source of each single-hop question."""
    lines = []
    for example in examples:
        sample = example.sample
        single_hop_question = example.single_hop_question or generated_questions.get(sample.id)
        source = "GQA" if example.single_hop_question else "model"
        row = {
            "id": sample.id,
            "image": sample.image,
            "question": sample.question,
            "answer": sample.answer,
            "chain": example.chain.to_triplets(),
            "partner": single_hop_question,
            "partner_written_by": source if single_hop_question else None,
        }
        lines.append(json.dumps(row) + "\n")
    write_atomically(path, "".join(lines))
