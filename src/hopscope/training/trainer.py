"""Run supervised fine-tuning, with LoRA or on the full weights, through transformers' `Trainer`."""

import inspect
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from torch.nn.functional import cross_entropy, linear

from hopscope.backends.checkpoint import Checkpoint
from hopscope.backends.disk_cache import DiskCache
from hopscope.backends.dry_run import finish_dry_run
from hopscope.backends.engine.blip2 import Blip2PromptProcessor
from hopscope.backends.engine.cross_attention import assemble_cross_attention_model
from hopscope.backends.engine.image_encoder import ImageEncoder
from hopscope.backends.engine.model_loader import load_model, silence_transformers
from hopscope.backends.engine.prompt_processor import PromptProcessor
from hopscope.config import EngineSettings
from hopscope.errors import HopscopeError, InputError, ModelError
from hopscope.runtime.progress import progress_bar
from hopscope.training.collator import IGNORE_INDEX, LengthBucketCollator
from hopscope.training.model_directory import CHECKPOINT_DIRECTORY_NAME
from hopscope.training.presets import TrainingConfig
from hopscope.training.records import TrainerMetrics, TrainingExample

CHECKPOINT_INTERVAL_SECONDS = 60


def fine_tune_model(
    checkpoint: Checkpoint,
    examples: Sequence[TrainingExample],
    training_config: TrainingConfig,
    output_directory: Path,
    engine_settings: EngineSettings,
) -> TrainerMetrics:
    """Train a copy of a model and save it, resuming from the last checkpoint in `output_directory` if there is one.

    Args:
        checkpoint: The base model, with its dtype, device and image size.
        examples: The prompts and target completions.
        training_config: The hyperparameters.
        output_directory: Receives the model, its processor and, for LoRA, the adapter.
        engine_settings: Provides the size of the image feature cache.

    Returns:
        The step count and the loss curve.

    Raises:
        InputError: Training diverged.
        HopscopeError: A checkpoint or the model could not be written.
    """
    finish_dry_run("Training itself has no price, and is not counted.")
    transformers.set_seed(training_config.seed)
    uses_lora = training_config.lora_rank > 0
    with checkpoint.wrap_load_errors():
        # Small updates underflow in 16 bits, so trainable weights are kept in float32.
        model, processor = load_model(checkpoint if uses_lora else replace(checkpoint, dtype="float32"))
    image_encoder = None
    if uses_lora and _accepts_image_features(model, processor):
        feature_cache = DiskCache("images", engine_settings.image_cache_mb)
        image_encoder = ImageEncoder(model, processor, feature_cache, checkpoint.compute_cache_key())
    if uses_lora:
        trainable_model = _add_lora_adapters(model, training_config.lora_rank)
    else:
        trainable_model = _unfreeze_weights(model, processor)
    _apply_speed_optimizations(model, checkpoint, uses_lora)

    with ExitStack() as exit_stack:
        trainer = CompletionTrainer(
            model=trainable_model,
            args=_build_training_arguments(checkpoint, training_config, output_directory),
            data_collator=LengthBucketCollator(model, processor, image_encoder),
            train_dataset=examples,
            callbacks=[_ProgressCallback(exit_stack), TimedCheckpointCallback()],
        )
        if training_config.optimizer == "adamax":
            trainer.optimizer_cls_and_kwargs = (torch.optim.Adamax, {"lr": training_config.learning_rate})
        trainer.remove_callback(transformers.PrinterCallback)
        train_output = trainer.train(resume_from_checkpoint=_find_last_checkpoint(output_directory))

    if not all(parameter.isfinite().all() for parameter in trainable_model.parameters() if parameter.requires_grad):
        raise InputError(
            f"training diverged at `learning_rate` {training_config.learning_rate:g}: "
            "use a lower one, and another output directory"
        )
    with _wrap_write_errors(output_directory):
        if uses_lora:
            trainable_model.save_pretrained(output_directory / "adapter", save_embedding_layers=False)
            model = trainable_model.merge_and_unload()
        model.save_pretrained(output_directory)
        processor.save(output_directory)
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    return TrainerMetrics(steps=train_output.global_step, losses=losses)


def initialize_generator(language: Checkpoint, vision: Checkpoint | None, output_directory: Path, seed: int) -> None:
    """Save an untrained question generator: a language model with cross-attention to a vision encoder.

    Args:
        language: A GPT-2 model.
        vision: A ViT or CLIP model of the same hidden size, or None for a text-only generator.
        output_directory: Receives the combined model.
        seed: Seeds the initialization of the cross-attention layers.

    Raises:
        ModelError: The two models are incompatible, or one cannot be loaded.
    """
    transformers.set_seed(seed)
    try:
        with silence_transformers():
            assemble_cross_attention_model(language, vision, output_directory)
    except (OSError, ValueError, AttributeError, SafetensorError) as error:
        raise ModelError(f"cannot combine {language.name} with the vision encoder: {error}") from error


class CompletionTrainer(transformers.Trainer):
    """A `Trainer` for the micro-batches of `LengthBucketCollator`, with a loss on completion tokens only."""

    def compute_loss(self, model: Any, inputs: dict[str, Any], *_: Any, **__: Any) -> torch.Tensor:
        """Return the cross-entropy, averaged over the completion tokens of all micro-batches."""
        summed_losses = []
        token_counts = []
        for model_inputs, targets in inputs["micro_batches"]:
            output = model(**model_inputs, use_cache=False)
            loss = output.loss
            if loss is None:
                logits = output.logits[:, -targets.shape[1] :]
                loss = cross_entropy(logits.flatten(0, 1).float(), targets.flatten(), ignore_index=IGNORE_INDEX)
            token_count = (targets != IGNORE_INDEX).sum()
            summed_losses.append(loss * token_count)
            token_counts.append(token_count)
        return torch.stack(summed_losses).sum() / sum(token_counts)

    # This overrides a private method. If transformers renames it, checkpoints are still saved, and only the error
    # message for a full disk is lost.
    def _save_checkpoint(self, *args: Any, **kwargs: Any) -> None:
        with _wrap_write_errors(Path(self.args.output_dir)):
            super()._save_checkpoint(*args, **kwargs)


class TimedCheckpointCallback(transformers.TrainerCallback):
    """Request checkpoints by elapsed time, because one step can take a tenth of a second or a minute."""

    def __init__(self) -> None:
        self._last_save_time = time.monotonic()

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        control.should_save = time.monotonic() - self._last_save_time >= CHECKPOINT_INTERVAL_SECONDS

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._last_save_time = time.monotonic()


class _ProgressCallback(transformers.TrainerCallback):
    """Show a progress bar, which `exit_stack` closes even if training raises."""

    def __init__(self, exit_stack: ExitStack) -> None:
        self._exit_stack = exit_stack
        self._advance_progress: Callable[[], None]

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        bar = progress_bar("Steps", state.max_steps, state.global_step)
        self._advance_progress = self._exit_stack.enter_context(bar)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._advance_progress()


def _build_training_arguments(checkpoint: Checkpoint, training_config: TrainingConfig, output_directory: Path) -> Any:
    arguments = transformers.TrainingArguments(
        output_dir=str(output_directory / CHECKPOINT_DIRECTORY_NAME),
        num_train_epochs=training_config.epochs,
        learning_rate=training_config.learning_rate,
        per_device_train_batch_size=training_config.batch_size,
        warmup_steps=0.05,
        seed=training_config.seed,
        use_cpu=checkpoint.device == "cpu",
        bf16=checkpoint.dtype == "bfloat16",
        fp16=checkpoint.dtype == "float16",
        save_strategy="no",
        save_total_limit=2,
        logging_steps=0.1,
        logging_nan_inf_filter=False,
        disable_tqdm=True,
        report_to="none",
        remove_unused_columns=False,
        dataloader_pin_memory=False,
    )
    # The Trainer splits batches over all visible GPUs, starting at the first, and has no public option to select one.
    # `_n_gpu` and `_setup_devices` are private attributes of transformers 5, which pyproject.toml requires.
    arguments._n_gpu = min(arguments.n_gpu, 1)
    if checkpoint.device.startswith("cuda:"):
        torch.cuda.set_device(checkpoint.device)
        arguments._setup_devices = torch.device(checkpoint.device)
    return arguments


def _accepts_image_features(model: Any, processor: PromptProcessor) -> bool:
    if isinstance(processor, Blip2PromptProcessor):  # BLIP-2's forward requires pixels even if it is given features.
        return False
    return "mm_encoder_outputs" in inspect.signature(model.forward).parameters


def _add_lora_adapters(model: Any, rank: int) -> Any:
    """Add LoRA adapters to the language model's linear layers, except its output head."""
    import peft

    default_language_model = model if model.config.is_encoder_decoder else model.get_decoder()
    language_model = getattr(model, "language_model", default_language_model)
    eligible_modules = set(language_model.modules()) - {model.get_output_embeddings()}
    linear_types = (torch.nn.Linear, transformers.pytorch_utils.Conv1D)
    target_names = [
        name
        for name, module in model.named_modules()
        if module in eligible_modules and isinstance(module, linear_types)
    ]
    return peft.get_peft_model(model, peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=target_names))


def _unfreeze_weights(model: Any, processor: PromptProcessor) -> Any:
    """Make all weights trainable, except the vision encoder and the embeddings.

    The embeddings stay frozen so that tokens absent from the training data remain as usable as the others.
    """
    frozen_modules = [model.get_input_embeddings(), model.get_output_embeddings()]
    if processor.accepts_images:
        frozen_modules.append(model.get_encoder(modality="image"))
    model.requires_grad_(True)
    for module in frozen_modules:
        module.requires_grad_(False)
    return model


def _apply_speed_optimizations(model: Any, checkpoint: Checkpoint, uses_lora: bool) -> None:
    # Without this, torch copies the frozen output head in every forward pass: once to cast it, and once per row if
    # its input is not contiguous.
    output_head = model.get_output_embeddings()
    head_weights = [parameter.to(getattr(torch, checkpoint.dtype)) for parameter in output_head.parameters()]
    output_head.forward = lambda hidden_states: linear(hidden_states.contiguous(), *head_weights)
    if uses_lora and checkpoint.device == "cpu":  # The backward pass of fused attention is slow on CPUs.
        model.set_attn_implementation("eager")
    for module in model.modules():
        if hasattr(module, "cast_input_dtype_enabled"):  # peft casts inputs to float32, which autocast reverts.
            module.cast_input_dtype_enabled = False


def _find_last_checkpoint(output_directory: Path) -> str | None:
    """Return the latest complete checkpoint. The Trainer writes `trainer_state.json` last."""
    state_paths = (output_directory / CHECKPOINT_DIRECTORY_NAME).glob("checkpoint-*/trainer_state.json")
    complete_checkpoints = [path.parent for path in state_paths if path.read_bytes().rstrip().endswith(b"}")]
    if not complete_checkpoints:
        return None
    return str(max(complete_checkpoints, key=lambda path: int(path.name.removeprefix("checkpoint-"))))


@contextmanager
def _wrap_write_errors(directory: Path) -> Iterator[None]:
    """Raise `HopscopeError` for any error: safetensors, torch and tokenizers each report a full disk differently."""
    try:
        yield
    except Exception as error:
        raise HopscopeError(
            f"{directory}: cannot write the model: {error}. "
            "If the disk is full, free some space and rerun the command to resume from the last checkpoint"
        ) from error
