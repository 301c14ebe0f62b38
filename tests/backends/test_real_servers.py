"""Tests of the client against real Ollama and `transformers serve` processes with SmolVLM."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from servers import run_server
from support import SMALL_VLM, write_json, write_jsonl

import hopscope
from hopscope.backends.checkpoint import Checkpoint

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not os.environ.get("HOPSCOPE_TEST_SERVERS"), reason="HOPSCOPE_TEST_SERVERS is not set"),
]


def load_server_config(backend, url, *overrides):
    settings = [f"vlm.backend={backend}", f"vlm.url={url}", f"vlm.model={SMALL_VLM}", "vlm.image_size=512"]
    return hopscope.load_config(None, [*settings, *overrides])


@pytest.fixture(scope="module")
def llama_directory():
    if not os.environ.get("HOPSCOPE_LLAMA"):
        pytest.skip("HOPSCOPE_LLAMA does not name a directory from .ci/install-llama-server")
    return Path(os.environ["HOPSCOPE_LLAMA"]).absolute()


@pytest.fixture
def question_file(tmp_path, photos):
    row = {"image": str(photos / "cat.jpg"), "question": "What animal is this?", "answer": "cat"}
    return write_jsonl(tmp_path / "q.jsonl", [row])


def test_ollama_answers_and_reports_probabilities(llama_directory, tmp_path, photos):
    executable = llama_directory / "ollama/bin/ollama"
    weights = "".join(f"FROM {llama_directory / name}\n" for name in ("256M.gguf", "256M-vision.gguf"))
    (tmp_path / "Modelfile").write_text(weights + 'TEMPLATE "User:{{ .Prompt }}<end_of_utterance>\nAssistant:"\n')
    variables = {"HOME": str(tmp_path), "OLLAMA_HOST": "{address}", "OLLAMA_NO_CLOUD": "1"}
    with run_server([executable, "serve"], tmp_path / "log", variables) as url:
        environment = os.environ | variables | {"OLLAMA_HOST": url.removesuffix("/v1")}
        subprocess.run([executable, "create", "small"], cwd=tmp_path, env=environment, check=True, capture_output=True)
        config = load_server_config("openai", url, "vlm.model=small", "grounder.kind=vlm")
        assert hopscope.ask(photos / "cat.jpg", "What animal is this?", "direct", config).answer.lower() == "cat"
        cat, bus = hopscope.ground(photos / "cat.jpg", ["cat", "bus"], config)
    assert 0 < bus.score < cat.score < 1


def test_transformers_serve_runs_direct_and_rejects_best(small_config, question_file, tmp_path):
    model = shutil.copytree(Checkpoint.resolve(small_config.vlm).path, tmp_path / "model")
    processor_file = model / "preprocessor_config.json"
    write_json(processor_file, json.loads(processor_file.read_text()) | {"size": {"longest_edge": 512}})  # one tile
    command = [Path(sys.executable).with_name("transformers"), "serve", model, "--device", "cpu"]
    command += ["--dtype", "float32"]  # many CPUs only emulate the checkpoint's bfloat16
    with run_server(command, tmp_path / "log") as url:
        config = load_server_config("openai", url, f"vlm.model={model}", "vlm.max_tokens=16")
        summary = hopscope.evaluate(question_file, out=tmp_path / "run", program="direct", config=config)
        assert summary["accuracy"] == 100
        with pytest.raises(hopscope.InputError, match="needs a prefilled reply"):
            hopscope.evaluate(question_file, out=tmp_path / "other", program="best", config=config)
