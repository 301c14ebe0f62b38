"""`--log-to mlflow`, against a real MLflow store in SQLite."""

import json
import socket
import sys
from pathlib import Path

import pytest
from servers import FakeServer, list_server_overrides
from typer.testing import CliRunner

from hopscope.cli import app

API_KEY = "sk-" + "x" * 24


@pytest.fixture
def server():
    with FakeServer() as fake:
        yield fake


@pytest.fixture
def run_command(server, photos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    row = {"image": "cat.jpg", "question": "What is it?", "answer": "cat", "topic": "pets (50%)"}
    Path("questions.jsonl").write_text(json.dumps(row))
    overrides = [f"--set={item}" for item in list_server_overrides(server, f"vlm.system_prompt=Use {API_KEY}")]
    arguments = ["questions.jsonl", f"--images={photos}", "--out=run", "--by=topic", "--log-to=mlflow", *overrides]
    return lambda command, *options: CliRunner().invoke(app, [command, *arguments, *options])


def test_missing_package_fails_before_any_model_call(run_command, server, monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    assert "needs the mlflow extra" in run_command("eval").output
    assert server.authorization_headers == set()


@pytest.mark.slow
def test_unreachable_server_fails_before_any_model_call(run_command, server, monkeypatch):
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{closed_socket.getsockname()[1]}")
        assert "MLFLOW_TRACKING_URI" in run_command("eval").output
    assert server.authorization_headers == set()


@pytest.mark.slow
def test_failed_upload_keeps_the_run_and_a_retry_logs_it(run_command, server):
    from mlflow import MlflowClient

    Path("mlruns").write_text("a file in place of the artifact directory")
    result = run_command("eval")
    assert result.exit_code != 0
    assert "the results are saved" in result.output
    Path("mlruns").unlink()
    assert run_command("eval").exit_code == 0
    assert len(server.requests) == 1

    client = MlflowClient()
    experiment_ids = [client.get_experiment_by_name("hopscope").experiment_id]
    (run,) = client.search_runs(experiment_ids, "attributes.status = 'FINISHED'")
    assert run.data.metrics["accuracy"] == 100
    assert run.data.metrics["by.topic.pets _28_50_25__29_.n"] == 1
    assert run.data.params["config.vlm.model"] == "fake"
    assert API_KEY not in str(run.data.params)
    assert [file.path for file in client.list_artifacts(run.info.run_id)] == ["report.html", "summary.json"]

    assert run_command("sweep", "--program=direct", "--program=cot", "--out=sweep").exit_code == 0
    assert len(client.search_runs(experiment_ids, "attributes.status = 'FINISHED'")) == 3
