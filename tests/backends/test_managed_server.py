"""Tests of the vLLM server that hopscope starts, with a fake executable."""

import base64
import io
import json
import logging
import os
import signal
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import psutil
import pytest
from PIL import Image
from safetensors.numpy import save_file
from support import read_jsonl, wait_until, write_json, write_jsonl

import hopscope
from hopscope.backends.client import vllm_server
from hopscope.backends.models import ConfiguredLM, clear_server_capabilities, unload_models

TILING_PROCESSOR = {"size": {"longest_edge": 2048}, "max_image_size": {"longest_edge": 512}}


class FakeInstallation:
    """A fake `vllm` executable and a model directory."""

    def __init__(self, directory):
        self.executable = directory / "bin/vllm"
        self.executable.parent.mkdir()
        script = Path(__file__).parents[1] / "fake_vllm.py"
        self.executable.write_text(f'#!/bin/sh\nexec "{sys.executable}" -IS "{script}" "$@"\n')
        self.executable.chmod(0o755)
        self.model = directory / "model"
        self.model.mkdir()
        save_file({"weight": np.zeros(3, np.float32)}, self.model / "model.safetensors")
        write_json(self.model / "preprocessor_config.json", TILING_PROCESSOR)
        self.records_file = write_jsonl(directory / "records.jsonl", [])
        self.overrides = ["vlm.backend=vllm", f"vlm.command={self.executable}", f"vlm.model={self.model}"]

    def load_config(self, *overrides):
        return hopscope.load_config(None, [*self.overrides, *overrides])

    def list_starts(self):
        return [record for record in read_jsonl(self.records_file) if "pids" in record]

    def get_last_body(self):
        return read_jsonl(self.records_file)[-1]["body"]

    def get_option(self, name):
        arguments = self.list_starts()[-1]["arguments"]
        return dict(pairwise(arguments)).get(name)  # the last occurrence applies

    def wait_until_stopped(self, start_index=-1):
        pids = self.list_starts()[start_index]["pids"]
        return wait_until(lambda: not any(map(is_running, pids)), timeout=15)


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.fixture
def vllm(tmp_path, monkeypatch):
    installation = FakeInstallation(tmp_path)
    monkeypatch.setenv("FAKE_VLLM_RECORDS", str(installation.records_file))
    monkeypatch.setenv("HOPSCOPE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(vllm_server, "_POLL_INTERVAL_SECONDS", 0.01)
    yield installation
    unload_models()


def ask_question(config, photos, question="Who?"):
    return hopscope.ask(photos / "cat.jpg", question, "direct", config).answer


def read_sent_image(body):
    url = body["messages"][0]["content"][0]["image_url"]["url"]
    return Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))


@pytest.mark.slow
def test_server_gets_the_config_and_reports_progress(vllm, photos, caplog, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5")
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:0")
    caplog.set_level(logging.INFO, "hopscope")
    config = vllm.load_config("vlm.image_size=256", "vlm.device=cuda:1", "vlm.server_arguments=--max-model-len 999")
    assert ask_question(config, photos) == "Cat"
    assert vllm.get_option("serve") == str(vllm.model)
    assert vllm.get_option("--host") == "127.0.0.1"
    assert vllm.get_option("--max-model-len") == "999"
    assert json.loads(vllm.get_option("--limit-mm-per-prompt"))["image"] == 256
    assert json.loads(vllm.get_option("--mm-processor-kwargs")) == {"size": {"longest_edge": 256}}
    assert vllm.list_starts()[0]["gpus"] == "5"
    assert read_sent_image(vllm.get_last_body()).size == (451, 300)  # only the processor resamples it
    assert "is ready after" in caplog.text

    program = hopscope.Direct()
    hopscope.set_prompt_settings(program, image_size=1024)
    hopscope.ask(photos / "cat.jpg", "Who?", program, config)
    assert vllm.get_last_body()["mm_processor_kwargs"] == {"size": {"longest_edge": 1024}}
    assert len(vllm.list_starts()) == 1


@pytest.mark.slow
def test_image_is_scaled_by_the_client_for_a_processor_without_a_longest_edge(vllm, photos):
    write_json(vllm.model / "preprocessor_config.json", {"size": {"shortest_edge": 3136, "longest_edge": 12845056}})
    ask_question(vllm.load_config("vlm.image_size=256"), photos)
    assert vllm.get_option("--mm-processor-kwargs") is None
    assert read_sent_image(vllm.get_last_body()).size == (256, 170)


@pytest.mark.slow
def test_tile_rule_sets_each_requests_image_size(vllm, tmp_path):
    write_json(vllm.model / "training_inputs.json", {"match_image_tiles": True})
    for width, expected_edge in ((640, 512), (1000, 1024), (3000, 2048)):
        Image.new("RGB", (width, 100)).save(tmp_path / "image.jpg")
        hopscope.ask(tmp_path / "image.jpg", "Who?", "direct", vllm.load_config())
        assert vllm.get_last_body()["mm_processor_kwargs"] == {"size": {"longest_edge": expected_edge}}
    assert len(vllm.list_starts()) == 1


@pytest.mark.slow
def test_cached_rerun_starts_no_server_and_stores_no_argument(vllm, photos, tmp_path):
    row = {"image": str(photos / "cat.jpg"), "question": "Who?", "answer": "cat"}
    data = write_jsonl(tmp_path / "q.jsonl", [row])
    config = vllm.load_config("vlm.server_arguments=--download-dir https://host/?signature=hunter2")
    for name in ("first", "second"):
        summary = hopscope.evaluate(data, out=tmp_path / "runs" / name, program="direct", config=config)
        hopscope.language_model(config.vlm).engine.get_missing_capabilities()
        unload_models()
        clear_server_capabilities()
    assert summary["usage"]["cached_calls"] == 1
    assert len(vllm.list_starts()) == 1
    assert not any(b"hunter2" in file.read_bytes() for file in (tmp_path / "runs").rglob("*") if file.is_file())


@pytest.mark.slow
def test_other_arguments_share_no_responses_and_replace_the_unused_server(vllm, photos):
    ask_question(vllm.load_config(), photos)
    ask_question(vllm.load_config("vlm.server_arguments=--quantization fp8"), photos)
    assert len(vllm.list_starts()) == 2
    assert vllm.wait_until_stopped(start_index=0)


@pytest.mark.slow
def test_failed_start_is_reported_once_with_the_servers_error(vllm, photos, tmp_path):
    rows = [{"image": str(photos / "cat.jpg"), "question": f"Q{index}", "answer": "cat"} for index in range(8)]
    config = vllm.load_config("vlm.server_arguments=--unknown")
    with pytest.raises(hopscope.InputError, match="exited while it started: vllm: error: unrecognized arguments"):
        hopscope.evaluate(write_jsonl(tmp_path / "q.jsonl", rows), out=tmp_path / "run", config=config)
    assert len(vllm.list_starts()) == 1
    assert vllm.wait_until_stopped()


@pytest.mark.slow
def test_crash_is_reported_and_the_next_call_starts_the_server_again(vllm, photos):
    with pytest.raises(hopscope.InputError, match="has exited: RuntimeError: out of memory"):
        ask_question(vllm.load_config(), photos, "Crash?")
    assert ask_question(vllm.load_config(), photos) == "Cat"


@pytest.mark.slow
@pytest.mark.parametrize("signal_number", [None, signal.SIGKILL])
def test_server_and_its_workers_stop_with_hopscope(vllm, signal_number):
    script = (
        "import sys; from hopscope.backends.client.vllm_server import ServerCommand, ServerHandle\n"
        "ServerHandle(ServerCommand('model', (sys.argv[1],))).wait_until_ready(); print(flush=True); sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, vllm.executable], **pipes) as process:
        process.stdout.readline()
        assert all(map(is_running, vllm.list_starts()[0]["pids"]))
        if signal_number:
            process.send_signal(signal_number)
    assert vllm.wait_until_stopped()


def test_missing_executable_is_an_error(vllm, photos):
    with pytest.raises(hopscope.InputError, match="command is '/no/vllm', which is not an executable"):
        ask_question(vllm.load_config("vlm.command=/no/vllm"), photos)


def test_saved_lm_has_no_command(vllm):
    state = hopscope.language_model(vllm.load_config("vlm.server_arguments=--seed 1").vlm).dump_state()
    assert state["settings"] == {"backend": "vllm", "model": str(vllm.model)}


@pytest.mark.parametrize("setting", [{"command": "sh"}, {"server_arguments": ["--trust-remote-code"]}])
def test_saved_lm_cannot_name_a_command(vllm, setting):
    with pytest.raises(hopscope.InputError, match="a saved LM can't set command"):
        ConfiguredLM.load_state({"settings": {"backend": "vllm", "model": str(vllm.model), **setting}})


def test_gpu_preset_uses_vllm_where_it_is_installed(vllm, monkeypatch):
    monkeypatch.setattr(sys, "executable", os.devnull)
    monkeypatch.setenv("PATH", str(vllm.model))
    assert hopscope.load_config("gpu").vlm.backend == "local"
    monkeypatch.setenv("PATH", str(vllm.executable.parent))
    assert hopscope.load_config("gpu").vlm.is_managed_server
