"""Distill KtPrompt into a small model that generates a question's reasoning path in one call."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hopscope.backends.checkpoint import Checkpoint
from hopscope.backends.prompt_formatter import build_training_request
from hopscope.backends.response_scope import use_response_scope
from hopscope.config import Config, ModelSettings
from hopscope.core.sample import Sample
from hopscope.errors import InputError, format_unknown_name
from hopscope.programs.bank import Demonstration, built_in_bank
from hopscope.programs.ktprompt import KtPrompt
from hopscope.runtime.run_manifest import describe_data
from hopscope.runtime.session import describe_model, get_current_config
from hopscope.signatures.path_extraction import StatePath
from hopscope.signatures.path_forms import TrainedPath
from hopscope.tasks.question_reader import read_questions
from hopscope.training.augmentation import EntityNameAugmenter, LabeledPath
from hopscope.training.labeling import label_samples
from hopscope.training.model_directory import run_training
from hopscope.training.presets import build_training_config
from hopscope.training.records import TrainingExample, TrainingIdentity, TrainingResult, TrainingStatistics

DEFAULT_STUDENT_MODEL = "google/flan-t5-small"
_PATH_SOURCES = ("program", "ktprompt")
_MAX_DEFAULT_EXAMPLES = 200_000  # Over all epochs. It limits the default epoch count for large files.
# A smaller file is supplemented with the built-in bank. In a larger one, the bank would only dilute its conventions.
_MIN_EXAMPLES_WITHOUT_BANK = 2000


@use_response_scope(Path)
def train_triplets(
    data: str | Path,
    *,
    out: str | Path,
    paths: str = "program",
    student: str = DEFAULT_STUDENT_MODEL,
    config: Config | None = None,
    limit: int | None = None,
    **changes: Any,
) -> TrainingResult:
    """Train a model for `triplets.model`, or resume an interrupted run.

    Args:
        data: A file of questions with gold answers, or of captions.
        out: The model directory to write.
        paths: The source of target paths: `program` for the file's gold paths, or `ktprompt` for a teacher's.
        student: The model to train, as a hub id or a directory.
        config: Provides the dtype, the device and the teacher: the first that is set of `teacher`, `llm` and `vlm`.
        limit: The maximum number of questions to read.
        **changes: Overrides for the defaults: `epochs`, `learning_rate`, `batch_size`, `lora_rank` or `seed`.

    Returns:
        The contents of `training.json`, and the model directory under `out`.

    Raises:
        InputError: An argument is invalid, the data lacks the required labels, or `out` holds another run.
    """
    if paths not in _PATH_SOURCES:
        raise InputError(format_unknown_name("path source", paths, _PATH_SOURCES))
    config = config or get_current_config()
    training_config = build_training_config("triplets", None, changes)
    dataset = read_questions(data, limit=limit)
    samples = [sample for sample in dataset.examples if all(sample.get_path_inputs().values())]
    if not samples:
        raise InputError(f"{data}: has no gold answers or captions, from which paths are extracted")
    if paths == "program" and all(sample.path is None for sample in samples):
        raise InputError(f"{data}: has no GQA programs or gold paths; use --paths ktprompt")
    if changes.get("epochs") is None:
        epoch_count = min(training_config.epochs, max(1, _MAX_DEFAULT_EXAMPLES // len(samples)))
        training_config = training_config.model_copy(update={"epochs": epoch_count})
    teacher = config.teacher or config.llm or config.vlm
    checkpoint = Checkpoint.resolve(ModelSettings(model=student, dtype=config.vlm.dtype, device=config.vlm.device))
    output_directory = Path(out)

    def train() -> TrainingStatistics:
        from hopscope.training.trainer import fine_tune_model  # Imports torch.

        if paths == "ktprompt":
            labeled_paths = _label_with_teacher(samples, teacher, config)
        else:
            labeled_paths = [
                LabeledPath(sample.get_path_inputs(), sample.path) for sample in samples if sample.path is not None
            ]
        bank_paths = []
        if len(labeled_paths) < _MIN_EXAMPLES_WITHOUT_BANK:
            bank_paths = [_convert_demonstration(demo) for demo in built_in_bank()]
        # Each epoch has different augmentations, so the Trainer receives all of them as one long epoch.
        examples = _AugmentedDataset(labeled_paths + bank_paths, training_config.epochs, training_config.seed)
        single_epoch_config = training_config.model_copy(update={"epochs": 1})
        metrics = fine_tune_model(checkpoint, examples, single_epoch_config, output_directory, config.engine)
        return TrainingStatistics(
            steps=metrics.steps, losses=metrics.losses, n=len(labeled_paths), errors=len(samples) - len(labeled_paths)
        )

    identity = TrainingIdentity(
        role="triplets",
        paths=paths,
        data=describe_data(dataset),
        models={
            "student": checkpoint.get_identity(),
            "teacher": describe_model(teacher, config.engine) if paths == "ktprompt" else None,
        },
        recipe=training_config.model_dump(),
    )
    return run_training(output_directory, identity, train)


def _convert_demonstration(demo: Demonstration) -> LabeledPath:
    if demo.question:
        return LabeledPath({"question": demo.question, "answer": demo.answer}, tuple(demo.triplets))
    return LabeledPath({"caption": demo.caption}, tuple(demo.triplets))


def _label_with_teacher(samples: Sequence[Sample], teacher: ModelSettings, config: Config) -> list[LabeledPath]:
    """Extract each sample's path with KtPrompt on the teacher model. A failed sample is logged and skipped."""
    path_finder = KtPrompt()

    def label_sample(sample: Sample) -> LabeledPath:
        inputs = sample.get_path_inputs()
        return LabeledPath(inputs, tuple(path_finder(**inputs).path))

    teacher_config = Config(vlm=teacher, guide=config.guide, engine=config.engine)
    return label_samples(label_sample, samples, teacher_config, "Paths")


class _AugmentedDataset(Sequence[TrainingExample]):
    """All epochs in one sequence: the original examples, then a copy with substituted names for each further epoch."""

    def __init__(self, labeled_paths: Sequence[LabeledPath], epoch_count: int, seed: int) -> None:
        self._labeled_paths = labeled_paths
        self._epoch_count = epoch_count
        self._seed = seed
        self._augmenter = EntityNameAugmenter(labeled_paths)

    def __len__(self) -> int:
        return len(self._labeled_paths) * self._epoch_count

    def __getitem__(self, index: Any) -> Any:
        if not 0 <= index < len(self):
            raise IndexError(f"index {index} is out of range for {len(self)} examples")
        epoch, offset = divmod(index, len(self._labeled_paths))
        example = self._labeled_paths[offset]
        if epoch > 0:
            example = self._augmenter.substitute_names(example, seed=f"{self._seed} {index}")
        return TrainingExample(build_training_request(StatePath, example.inputs), TrainedPath().write(example.path))
