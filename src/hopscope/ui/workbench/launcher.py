"""The `open_workbench` context manager: load the data and the program, and serve the workbench on loopback."""

import secrets
import socket
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import uvicorn

from hopscope.backends.dry_run import finish_dry_run, get_dry_run
from hopscope.backends.generation import GenerationRequest
from hopscope.backends.models import get_shared_engine
from hopscope.config import Config
from hopscope.errors import HopscopeError, InputError
from hopscope.eval.program_inputs import resolve_input_columns
from hopscope.eval.scorer import build_scorer
from hopscope.runtime.program_io import Program
from hopscope.runtime.run_directory import lock_directory
from hopscope.runtime.runner import resolve_image_directory
from hopscope.runtime.session import get_current_config
from hopscope.tasks.dataset import Dataset
from hopscope.tasks.question_reader import ReadOptions, read_questions
from hopscope.ui.demo import DEMO_HINT, build_baseline_program, get_demo_image_directory, write_demo_questions
from hopscope.ui.workbench.backend_options import DEFAULT_BACKEND_NAME, BackendOption
from hopscope.ui.workbench.programs import load_starting_program
from hopscope.ui.workbench.server import create_app
from hopscope.ui.workbench.service import WorkbenchService
from hopscope.ui.workbench.targets import AnswerTarget, PathTarget
from hopscope.ui.workbench.trial_store import TrialStore

MAX_QUESTION_COUNT = 20_000  # the page embeds every question
_SHUTDOWN_TIMEOUT_SECONDS = 5


@contextmanager
def open_workbench(
    data: Any = None,
    *,
    out: str | Path | None = None,
    images: str | Path | None = None,
    program: Program | None = None,
    state: str | Path | None = None,
    configs: Mapping[str, Config | tuple[Config, Sequence[str]]] | None = None,
    metric: Any = None,
    inputs: Iterable[str] = (),
    port: int = 0,
    **read_options: Unpack[ReadOptions],
) -> Iterator[str]:
    """Serve the workbench for the duration of a `with` block.

    Args:
        data: The questions, as for `evaluate`. None selects the demo's.
        out: The workbench directory. The default is `runs/workbench-NAME`, where NAME is the data file's stem.
        images: The image directory.
        program: The starting program. The default is `direct`, which has no instruction in the demo, or `ktprompt` for
            the `path` metric.
        state: A saved state to load into `program`.
        configs: The back ends to switch between, by name, each optionally paired with its command-line arguments.
        metric: A metric as for `evaluate`, or `path` to score KtPrompt against gold paths.
        inputs: Metadata columns that the program also receives.
        port: The TCP port. 0 selects a free one.
        read_options: The options of `read_questions`.

    Yields:
        The page's URL, with its access token.
    """
    directory = Path(out or f"runs/workbench-{_get_data_name(data)}")
    with lock_directory(directory):
        hint = None
        if data is None:
            data = directory / "demo-questions.json"
            images = get_demo_image_directory()
            if not data.exists():  # the trials of an earlier release ran on its own questions
                write_demo_questions(data)
            if program is None and state is None and metric != "path":
                program = build_baseline_program()
                hint = DEMO_HINT
        target = _build_target(read_questions(data, **read_options), images, metric, tuple(inputs))
        is_path_target = isinstance(target, PathTarget)
        start = load_starting_program(program or ("ktprompt" if is_path_target else "direct"), state)
        resolve_input_columns(target.dataset, target.input_columns, start.module)  # validates `inputs`
        backends = {
            name: BackendOption(*value) if isinstance(value, tuple) else BackendOption(value)
            for name, value in (configs or {DEFAULT_BACKEND_NAME: get_current_config()}).items()
        }
        service = WorkbenchService(
            target,
            start,
            backends,
            store=TrialStore(directory, target.dataset, None if is_path_target else target.image_directory),
            data_arguments=_format_data_arguments(data, images, target, read_options),
        )
        first_config = next(iter(backends.values())).config
        if get_dry_run():
            target.run_samples(target.dataset.examples, start.module, first_config, directory / "estimate")
            finish_dry_run("The estimate is for one trial of the starting program, on all questions.")
        threading.Thread(target=_preload_model, args=(first_config,), daemon=True).start()
        with _run_server(service, hint, port) as url:
            yield url


def _get_data_name(data: Any) -> str:
    if data is None:
        return "demo"
    return Path(data).stem if isinstance(data, str | Path) else "data"


def _build_target(
    dataset: Dataset, images: str | Path | None, metric: Any, input_columns: tuple[str, ...]
) -> AnswerTarget:
    if len(dataset.examples) > MAX_QUESTION_COUNT:
        raise InputError(
            f"{dataset.file}: has {len(dataset.examples):,} questions, but the workbench takes at most "
            f"{MAX_QUESTION_COUNT:,}; pass --limit"
        )
    if metric != "path":
        image_directory = resolve_image_directory(dataset, images)
        build_scorer(metric or dataset.metric, image_directory=image_directory)  # validates `metric`
        return AnswerTarget(dataset, image_directory, metric, input_columns)
    labeled_samples = [
        sample for sample in dataset.examples if sample.path is not None and (sample.answers or not sample.question)
    ]
    if not labeled_samples:
        raise InputError(f"{dataset.file}: --metric path needs gold paths with their answers, and the file has none")
    return PathTarget(replace(dataset, examples=labeled_samples), Path(), metric, ())


def _format_data_arguments(
    data: Any, images: str | Path | None, target: AnswerTarget, read_options: ReadOptions
) -> list[str]:
    """Return the command-line arguments that select the same data and metric."""
    arguments = [str(data) if isinstance(data, str | Path) else "DATA"]
    options = {name: read_options.get(name) for name in ("task", "answers", "limit")}
    if not isinstance(target, PathTarget):
        options |= {"images": images, "metric": target.metric}
    for name, value in options.items():
        if isinstance(value, str | Path | int):
            arguments += [f"--{name}", str(value)]
    for column_option in _format_column_options(read_options):
        arguments += ["--column", column_option]
    for column in target.input_columns:
        arguments += ["--input", column]
    if read_options.get("multiple_choice"):
        arguments.append("--multiple-choice")
    return arguments


def _format_column_options(read_options: ReadOptions) -> Iterator[str]:
    columns = read_options.get("columns") or ()
    if not isinstance(columns, Mapping):
        yield from columns
        return
    for role, names in columns.items():
        for name in [names] if isinstance(names, str) else names:
            yield f"{role}={name}"


def _preload_model(config: Config) -> None:
    """Load a local model while the user reads the page. A failure is ignored, since the first trial reports it."""
    if config.vlm.backend == "local" and config.ray is None:
        request = GenerationRequest((("user", ("Ready?",)),), max_tokens=1)
        with suppress(HopscopeError):
            get_shared_engine(config.vlm, config.engine).generate(request)


@contextmanager
def _run_server(service: WorkbenchService, hint: str | None, port: int) -> Iterator[str]:
    token = secrets.token_urlsafe(24)
    server = uvicorn.Server(
        uvicorn.Config(create_app(service, token, hint), log_config=None, access_log=False, ws="none")
    )
    with socket.create_server(("127.0.0.1", port)) as server_socket:
        url = f"http://127.0.0.1:{server_socket.getsockname()[1]}/?token={token}"
        thread = threading.Thread(target=server.run, args=([server_socket],), daemon=True)
        thread.start()
        try:
            yield url
        finally:
            service.job_runner.stop()
            server.should_exit = True
            thread.join(timeout=_SHUTDOWN_TIMEOUT_SECONDS)
