"""Test `vlm.batch` against stand-ins for OpenAI's and Anthropic's batch APIs."""

import subprocess
import sys

import pytest
from batch_providers import AnthropicBatchProvider, OpenAiBatchProvider
from support import wait_until, write_jsonl

import hopscope
from hopscope.backends.client import batch_queue, connection

QUESTION_COUNT = 6
OPENAI_SETTINGS = "backend=openai model=fake input_price=2 output_price=10"


@pytest.fixture(autouse=True)
def short_delays(monkeypatch):
    monkeypatch.setattr(batch_queue, "IDLE_SECONDS", 0.3)
    monkeypatch.setattr(connection, "INITIAL_BACKOFF_SECONDS", 0.01)
    monkeypatch.setenv("BATCH_TEST_KEY", "key-of-the-batch-test")


@pytest.fixture
def questions(tmp_path, photos):
    image = str(photos / "cat.jpg")
    rows = [{"question": f"What is animal {i}?", "answer": "cat", "image": image} for i in range(QUESTION_COUNT)]
    write_jsonl(tmp_path / "questions.jsonl", rows)
    return tmp_path / "questions.jsonl"


def list_overrides(server, settings):
    url = server.url.removesuffix("/v1") if isinstance(server, AnthropicBatchProvider) else server.url
    return [f"vlm.{item}" for item in f"{settings} url={url} api_key_env=BATCH_TEST_KEY image_size=64".split()]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("provider_class", "settings"),
    [
        (OpenAiBatchProvider, OPENAI_SETTINGS),
        (OpenAiBatchProvider, "backend=litellm model=openai/gpt-5 input_price=2 output_price=10"),
        (AnthropicBatchProvider, "backend=litellm model=anthropic/claude-sonnet-4-5"),
    ],
)
def test_a_batch_gives_the_same_answers_at_half_the_price(provider_class, settings, questions, tmp_path):
    with provider_class() as server:
        overrides = list_overrides(server, settings)
        direct = hopscope.evaluate(questions, out=tmp_path / "a", config=hopscope.load_config(overrides=overrides))
        server.expiring_request_count = 1
        config = hopscope.load_config(overrides=[*overrides, "vlm.batch=true"])
        with hopscope.track_cost(10):
            batched = hopscope.evaluate(questions, out=tmp_path / "b", config=config)
    assert batched["accuracy"] == 100
    assert batched["usage"]["cost"] == pytest.approx(direct["usage"]["cost"] / 2)
    assert sum(map(len, server.batches.values())) == QUESTION_COUNT + 1  # the expired request is submitted again


@pytest.mark.slow
def test_a_killed_run_collects_its_batch(questions, tmp_path):
    with OpenAiBatchProvider() as server:
        server.is_processing = True
        overrides = list_overrides(server, f"{OPENAI_SETTINGS} batch=true")
        options = [word for override in overrides for word in ("--set", override)]
        command = [sys.executable, "-m", "hopscope", "eval", questions, "--out", tmp_path / "run", *options]
        with subprocess.Popen(command) as process:
            try:
                wait_until(lambda: server.poll_count, timeout=60)
            finally:
                process.kill()
        server.is_processing = False
        summary = hopscope.evaluate(questions, out=tmp_path / "run", config=hopscope.load_config(overrides=overrides))
    assert summary["accuracy"] == 100
    assert list(map(len, server.batches.values())) == [QUESTION_COUNT]


def test_a_local_model_has_no_batch_api():
    with pytest.raises(hopscope.InputError, match="batch = true needs the backend"):
        hopscope.load_config(overrides=["vlm.batch=true"])
