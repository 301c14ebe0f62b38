"""Log finished evaluations to MLflow: their parameters, their metrics and their report."""

import os
import re
import tempfile
import time
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from hopscope.backends.environment import use_environment_default
from hopscope.data.json_files import read_json
from hopscope.errors import HopscopeError, InputError, format_error, require_extra
from hopscope.redaction import redact_secrets
from hopscope.runtime.run_manifest import read_manifest
from hopscope.ui.report.export import report

_PARAMETER_KEYS = ("program_name", "data_name", "data", "metric", "seed", "repeats", "git", "config", "versions")
_MAX_KEY_LENGTH = 250
_MAX_VALUE_LENGTH = 6000
_RETRIES_VARIABLE = "MLFLOW_HTTP_REQUEST_MAX_RETRIES"
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/@\s]+@")


def connect_mlflow() -> tuple[Any, str]:
    """Connect to the store at `MLFLOW_TRACKING_URI`. Call it before an evaluation, to fail before any model call.

    Returns:
        An `MlflowClient`, and the id of the experiment `MLFLOW_EXPERIMENT_NAME`, which is `hopscope` by default.

    Raises:
        InputError: If MLflow is not installed, the store is unreachable, or the experiment is deleted.
    """
    require_extra("mlflow", "logging to MLflow", "mlflow")
    from mlflow import MlflowClient

    name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "hopscope"
    try:
        with _limit_retries():
            client = MlflowClient()
            experiment = client.get_experiment_by_name(name)
            experiment_id = experiment.experiment_id if experiment else client.create_experiment(name)
    except Exception as error:  # each kind of store raises its own exceptions
        raise InputError(f"can't use MLflow; check MLFLOW_TRACKING_URI: {_redact(format_error(error))}") from None
    if experiment and experiment.lifecycle_stage != "active":
        raise InputError(f"the MLflow experiment {name!r} is deleted; restore it, or set MLFLOW_EXPERIMENT_NAME")
    return client, experiment_id


def log_to_mlflow(directory: str | Path) -> list[str]:
    """Create one MLflow run for each finished evaluation in a directory, which is only read.

    Args:
        directory: The `out` of `evaluate`, `sweep` or `run_suite`. Of a suite, the latest invocation is logged.

    Returns:
        The ids of the MLflow runs.

    Raises:
        InputError: As `connect_mlflow`, or if `directory` has no finished evaluation.
        HopscopeError: If an upload fails.
    """
    run_directories = _list_runs(Path(directory))
    client, experiment_id = connect_mlflow()
    try:
        return [_log_run(client, experiment_id, name, path) for name, path in run_directories.items()]
    except Exception as error:
        raise HopscopeError(
            f"{directory}: the results are saved, but the upload to MLflow failed: {_redact(format_error(error))}; "
            f"to retry, call hopscope.log_to_mlflow({str(directory)!r})"
        ) from None


def _list_runs(directory: Path) -> dict[str, Path]:
    """Return the directories of the finished evaluations, by their names in MLflow."""
    for index_file in (directory / "suite.json", directory / "sweep.json"):
        if index_file.is_file():
            rows = [row for row in read_json(index_file)["rows"] if row.get("summary", True)]
            return {
                "/".join(row[key] for key in ("data", "backend", "program") if key in row): Path(row["run"])
                for row in rows
            }
    summary_file = directory / "summary.json"
    if not summary_file.is_file() or "accuracy" not in read_json(summary_file):
        raise InputError(f"{directory}: has no finished evaluation, sweep or suite")
    return {directory.resolve().name: directory}


def _log_run(client: Any, experiment_id: str, name: str, directory: Path) -> str:
    from mlflow.entities import Metric, Param

    manifest: Mapping[str, Any] = read_manifest(directory)
    parameters = [
        Param(key, _redact(str(value))[:_MAX_VALUE_LENGTH])
        for key, value in _flatten_values({key: manifest.get(key) for key in _PARAMETER_KEYS}).items()
    ]
    timings = {key: manifest.get(key) for key in ("duration_seconds", "latency_seconds")}
    timestamp = int(time.time() * 1000)
    metrics = [
        Metric(key, float(value), timestamp, 0)
        for key, value in _flatten_values(read_json(directory / "summary.json") | timings).items()
        if isinstance(value, int | float)
    ]
    tags = {"hopscope.run_directory": str(directory.resolve())}
    run_id = client.create_run(experiment_id, run_name=name, tags=tags).info.run_id
    status = "FAILED"
    try:
        client.log_batch(run_id, metrics=metrics, params=parameters, synchronous=True)
        client.log_artifact(run_id, str(directory / "summary.json"))
        with tempfile.TemporaryDirectory() as temporary_directory:
            client.log_artifact(run_id, report(directory, out=Path(temporary_directory, "report.html"))["out"])
        status = "FINISHED"
    finally:
        client.set_terminated(run_id, status)
    return run_id


def _flatten_values(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Join nested keys with periods. A character that MLflow may reject in a key becomes its code point."""
    flattened: dict[str, Any] = {}
    for name, value in values.items():
        key = prefix + re.sub(r"[^\w -]", lambda match: f"_{ord(match[0]):x}_", name)
        if name == "interval" and isinstance(value, list):
            value = dict(zip(("lower", "upper"), value, strict=True))
        if isinstance(value, Mapping):
            flattened |= _flatten_values(value, f"{key}.")
        elif value is not None and len(key) <= _MAX_KEY_LENGTH:
            flattened[key] = value
    return flattened


def _redact(text: str) -> str:
    return _URL_CREDENTIALS.sub("", redact_secrets(text))


def _limit_retries() -> AbstractContextManager[None]:
    """Retry a request once, unless the user set a count. MLflow's default takes minutes to report a closed port."""
    return use_environment_default(_RETRIES_VARIABLE, "1")
