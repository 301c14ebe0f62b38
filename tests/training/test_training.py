"""Test the training of the answerer and the triplets model on real models."""

import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from support import SMALL_VLM, build_gqa_record, invoke_cli, read_jsonl, write_json, write_jsonl
from tiny_models import save_tiny_model

import hopscope
from hopscope.backends.checkpoint import Checkpoint
from hopscope.training import trainer, triplets

pytestmark = pytest.mark.slow
SMALL_VLM_OVERRIDES = [f"vlm.model={SMALL_VLM}", "vlm.image_size=512"]


@pytest.fixture(scope="module")
def admiral_file(tmp_path_factory):
    row = {"image": "cat.jpg", "question": "Who is this?", "answer": "admiral"}
    return write_jsonl(tmp_path_factory.mktemp("data") / "questions.jsonl", [row])


@pytest.fixture
def gqa_file(tmp_path, monkeypatch):
    monkeypatch.setattr(triplets, "built_in_bank", tuple)  # Otherwise the bank would be most of the training data.
    steps = ("select: man (1)", "relate: _,holding,o (2)", "query: name")
    records = {item: build_gqa_record("What is the man holding?", item, steps=steps) for item in ("kite", "cup", "bat")}
    return write_json(tmp_path / "gqa.json", records | {"0": build_gqa_record("What animal is this?", "cat")})


@pytest.fixture(scope="module")
def tiny_vlm(tmp_path_factory):
    """Save a random SmolVLM2, whose processor resizes an image to 96 pixels by default."""
    return save_tiny_model("smolvlm2", tmp_path_factory.mktemp("tiny"))


def build_config(model, *overrides):
    return hopscope.load_config(None, [f"vlm.model={model}", "vlm.dtype=float32", *overrides])


def list_changed_weights(model_directory, base_directory):
    before = load_file(base_directory / "model.safetensors")
    after = load_file(model_directory / "model.safetensors")
    return [name for name, weight in after.items() if not torch.equal(weight.float(), before[name].float())]


def count_input_tokens(data_file, image_directory, config, run_directory):
    uncached_config = config.model_copy(update={"engine": config.engine.model_copy(update={"response_cache_mb": 0})})
    summary = hopscope.evaluate(data_file, images=image_directory, config=uncached_config, out=run_directory)
    assert summary["usage"]["calls"] == 1
    return summary["usage"]["input_tokens"]


def test_answerer_learns_while_the_base_model_writes_the_rationale(admiral_file, photos, tmp_path, small_config):
    model_directory = tmp_path / "model"
    options = {"images": photos, "out": model_directory, "config": small_config}
    result = hopscope.train_answerer(admiral_file, epochs=8, learning_rate=1e-3, **options)
    assert result["losses"][-1] < result["losses"][0]

    trained_config = hopscope.load_config(None, [*SMALL_VLM_OVERRIDES, f"answerer.model={model_directory}"])
    trained = hopscope.ask(photos / "cat.jpg", "Who is this?", "apcot", trained_config)
    original = hopscope.ask(photos / "cat.jpg", "Who is this?", "apcot", small_config)
    assert trained.answer == "Admiral"
    assert trained.path == original.path
    assert trained.first_answer == original.first_answer

    with pytest.raises(hopscope.InputError, match="use --program apcot"):
        hopscope.ask(photos / "cat.jpg", "Who is this?", config=trained_config)
    with pytest.raises(hopscope.InputError, match=r"recipe\.epochs was 8"):
        hopscope.train_answerer(admiral_file, **options)


@pytest.fixture(scope="module")
def tiny_answerer(tiny_vlm, admiral_file, photos, tmp_path_factory):
    model_directory = tmp_path_factory.mktemp("answerer")
    config = build_config(tiny_vlm, "vlm.image_size=32")
    hopscope.train_answerer(admiral_file, images=photos, out=model_directory, program="direct", config=config)
    return model_directory


def test_lora_changes_only_the_language_model_layers(tiny_answerer, tiny_vlm):
    changed_weights = list_changed_weights(tiny_answerer, tiny_vlm)
    assert {".".join(name.split(".")[1:3]) for name in changed_weights} == {"text_model.layers"}


def test_answerer_runs_at_the_resolution_of_its_training(tiny_answerer, tiny_vlm, admiral_file, photos, tmp_path):
    def count_tokens(run_name, *overrides):
        return count_input_tokens(admiral_file, photos, build_config(tiny_vlm, *overrides), tmp_path / run_name)

    trained_count = count_tokens("trained", f"answerer.model={tiny_answerer}")
    assert trained_count == count_tokens("same_size", "vlm.image_size=32")
    assert trained_count < count_tokens("default_size")


def test_answerer_of_release_0_4_0_has_its_resolution_and_program(tiny_vlm, photos, tmp_path):
    """Release 0.4.0 wrote this manifest, at its default of 512 pixels. The base model stands in for its weights."""
    model_directory = shutil.copytree(tiny_vlm, tmp_path / "model")
    shutil.copy(Path(__file__).with_name("training_0.4.0.json"), model_directory / "training.json")
    trained_config = build_config(tiny_vlm, f"answerer.model={model_directory}")
    assert Checkpoint.resolve(trained_config.answerer).image_size == 512
    with pytest.raises(hopscope.InputError, match="use --program direct"):
        hopscope.ask(photos / "cat.jpg", "Who is this?", "cot", trained_config)


def test_full_fine_tuning_freezes_the_vision_encoder(tiny_vlm, admiral_file, photos, tmp_path):
    model_directory = tmp_path / "model"
    command = ["train", "answerer", admiral_file, "--images", photos, "--out", model_directory]
    command += ["--program", "direct", "--preset", "paper", "--epochs", 2]
    result = invoke_cli(*command, "--set", f"vlm.model={tiny_vlm}", "--set", "vlm.dtype=float32")
    assert "answerer.model=" in result.stdout
    changed_weights = list_changed_weights(model_directory, tiny_vlm)
    assert {name.split(".")[1] for name in changed_weights} == {"connector", "text_model"}


@pytest.mark.parametrize("architecture", ["blip2", "qwen3_vl"])
def test_loss_decreases_for_other_architectures(architecture, admiral_file, photos, tmp_path):
    config = build_config(save_tiny_model(architecture, tmp_path / "base"))
    options = {"program": "direct", "config": config, "epochs": 4, "learning_rate": 1e-2}
    losses = hopscope.train_answerer(admiral_file, images=photos, out=tmp_path / "model", **options)["losses"]
    assert losses[-1] < losses[0]


def test_distilled_model_replaces_ktprompt(gqa_file, tmp_path):
    model_directory = tmp_path / "model"
    hopscope.train_triplets(gqa_file, out=model_directory, epochs=20, batch_size=4)
    config = hopscope.load_config(None, [f"triplets.model={model_directory}"])
    summary = hopscope.analyze(gqa_file, paths="ktprompt", out=tmp_path / "run", config=config)
    assert summary["hop_accuracy"]["accuracy"] == 100
    assert summary["strict_match"]["accuracy"] == 100
    assert {len(row["calls"]) for row in read_jsonl(tmp_path / "run/predictions.jsonl")} == {1}
    with pytest.raises(hopscope.InputError, match=r"name it in triplets\.model"):
        hopscope.using(hopscope.load_config(None, [f"llm.model={model_directory}"]))


@pytest.fixture(scope="module")
def tiny_student(tmp_path_factory):
    """Save a random GPT-2. It has dropout, so a resumed run must restore the random state."""
    return str(save_tiny_model("gpt2", tmp_path_factory.mktemp("student")))


def test_teacher_labels_every_question(gqa_file, tiny_student, small_config, tmp_path):
    options = {"paths": "ktprompt", "student": tiny_student, "config": small_config, "epochs": 1}
    assert hopscope.train_triplets(gqa_file, out=tmp_path / "model", **options)["n"] == 4


def test_resumed_training_yields_the_same_weights(gqa_file, tiny_student, tmp_path, monkeypatch):
    def train_weights(name):
        hopscope.train_triplets(gqa_file, out=tmp_path / name, student=tiny_student, epochs=1, batch_size=1)
        return load_file(tmp_path / name / "model.safetensors")

    def interrupt_at_second_checkpoint(self, args, state, control, **_):
        if state.global_step == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(trainer, "CHECKPOINT_INTERVAL_SECONDS", 0)
        patch.setattr(trainer.TimedCheckpointCallback, "on_save", interrupt_at_second_checkpoint)
        with pytest.raises(KeyboardInterrupt):
            train_weights("resumed")
    (tmp_path / "resumed/checkpoints/checkpoint-3").mkdir()  # An incomplete checkpoint, which must be ignored.

    compute_loss = trainer.CompletionTrainer.compute_loss
    step_count = 0

    def count_step(*args, **kwargs):
        nonlocal step_count
        step_count += 1
        return compute_loss(*args, **kwargs)

    monkeypatch.setattr(trainer.CompletionTrainer, "compute_loss", count_step)
    resumed_weights = train_weights("resumed")
    assert step_count == 2
    torch.testing.assert_close(resumed_weights, train_weights("uninterrupted"), rtol=0, atol=0)


def test_directory_with_other_files_is_rejected(gqa_file, tmp_path):
    with pytest.raises(hopscope.InputError, match=r"is not empty and has no training\.json"):
        hopscope.train_triplets(gqa_file, out=tmp_path)
