"""Start `vllm serve` on loopback, report its progress, and stop it when this process ends."""

import atexit
import gc
import http.client
import logging
import os
import re
import secrets
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Collection
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple
from weakref import WeakSet

from hopscope.backends.client import supervisor
from hopscope.config import get_cache_directory
from hopscope.errors import ModelError, ServerDownError
from hopscope.redaction import redact_secrets, register_secret

logger = logging.getLogger(__name__)

STARTUP_TIMEOUT_SECONDS = 1800  # loading and compiling a large model takes many minutes
_HOST = "127.0.0.1"
_POLL_INTERVAL_SECONDS = 0.1
_PROGRESS_INTERVAL_SECONDS = 10
_FAIL_FAST_SECONDS = 30  # after a failure, queued requests fail for this long without starting the server again
_LOG_TAIL_BYTES = 2**16
_MAX_LINE_LENGTH = 400
_REPORTED_LINE_COUNT = 4
_LOG_LINE_PREFIX = re.compile(r"^(\([\w-]+ pid=\d+\) *)?([A-Z]+ [\d-]+ [\d:]+ \[\S+\] *)?")
_TERMINAL_ESCAPE = re.compile(r"\x1b\[[\d;]*[A-Za-z]")
_EXCEPTION_LINE = re.compile(r"[\w.]*(Error|Exception): |.*\berror: ")


class ServerCommand(NamedTuple):
    """What determines a server process. Equal commands share one.

    Attributes:
        model: The model's name in the config.
        arguments: The executable and its arguments, without the address.
        gpu_index: The only GPU that the server may use, or None for all.
    """

    model: str
    arguments: tuple[str, ...]
    gpu_index: int | None = None


class VllmServer:
    """One `vllm serve` process, which can be started again after it has stopped.

    Attributes:
        api_key: The random key that its OpenAI-compatible endpoints require.
        handles: The live handles, whose engines may send it requests.
        log_file: The output of its last start.

    Args:
        command: The command line.
    """

    def __init__(self, command: ServerCommand) -> None:
        self.command = command
        self.api_key = secrets.token_hex(16)
        self.handles: WeakSet[ServerHandle] = WeakSet()
        self.log_file: Path | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._url: str | None = None
        register_secret(self.api_key)

    @property
    def has_exited(self) -> bool:
        """Whether the process has ended without a call of `stop`."""
        return self._process is not None and self._process.poll() is not None

    def start(self) -> str:
        """Start the server unless it is running, and wait until it is ready.

        Returns:
            Its URL, which ends with `/v1`.

        Raises:
            ModelError: The server exits, or is not ready within `STARTUP_TIMEOUT_SECONDS`.
        """
        url = self._url
        if url and not self.has_exited:
            return url
        with _START_LOCK:
            if self._url is None or self.has_exited:
                self.stop()
                _stop_unused_servers(self)
                try:
                    self._url = self._launch()
                except BaseException:
                    self.stop()
                    raise
            return self._url

    def stop(self) -> None:
        """Stop the server and its workers, and wait until they are gone."""
        process = self._process
        self._process = None
        self._url = None
        if process is None or process.poll() is not None:
            return
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(2 * supervisor.SHUTDOWN_TIMEOUT_SECONDS)
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def describe_failure(self) -> str:
        """Return the first exceptions in the log, or else its last lines, and the log's path."""
        lines = self._read_log_lines()
        exceptions = list(dict.fromkeys(filter(_EXCEPTION_LINE.match, lines)))
        return "; ".join([*(exceptions[:2] or lines[-_REPORTED_LINE_COUNT:]), f"its log is {self.log_file}"])

    def _launch(self) -> str:
        with socket.create_server((_HOST, 0)) as listener:
            port = listener.getsockname()[1]
        self.log_file = get_cache_directory() / "vllm-logs" / f"{time.strftime('%Y%m%d-%H%M%S')}-{port}.log"
        # The address comes last, so that no other argument overrides it.
        server_command = [*self.command.arguments, "--host", _HOST, "--port", str(port)]
        logger.info("starting vLLM for %s; its log is %s", self.command.model, self.log_file)
        try:
            self.log_file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with self.log_file.open("wb") as log:
                self._process = subprocess.Popen(
                    [sys.executable, "-I", supervisor.__file__, str(os.getpid()), *server_command],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    env=self._build_environment(),
                    start_new_session=True,
                )
        except OSError as error:
            raise ModelError(f"vLLM for {self.command.model} can't be started: {error}") from error
        self._wait_until_ready(self._process, port)
        return f"http://{_HOST}:{port}/v1"

    def _build_environment(self) -> dict[str, str]:
        environment = {"VLLM_NO_USAGE_STATS": "1", **os.environ, "VLLM_API_KEY": self.api_key, "PYTHONUNBUFFERED": "1"}
        # vLLM runs build tools from its own environment.
        environment["PATH"] = os.pathsep.join([str(Path(self.command.arguments[0]).parent), *os.get_exec_path()])
        index = self.command.gpu_index
        if index is not None:
            visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES")
            if visible_devices is not None and index >= len(visible_devices.split(",")):
                raise ModelError(f"device is cuda:{index}, but CUDA_VISIBLE_DEVICES is {visible_devices!r}")
            environment["CUDA_VISIBLE_DEVICES"] = visible_devices.split(",")[index] if visible_devices else str(index)
        return environment

    def _wait_until_ready(self, process: subprocess.Popen[bytes], port: int) -> None:
        name = f"vLLM for {self.command.model}"
        start_time = time.monotonic()
        next_report_seconds = _PROGRESS_INTERVAL_SECONDS
        while not _is_healthy(port):
            seconds = time.monotonic() - start_time
            if process.poll() is not None:
                raise ModelError(f"{name} exited while it started: {self.describe_failure()}")
            if seconds > STARTUP_TIMEOUT_SECONDS:
                raise ModelError(f"{name} is not ready after {seconds:.0f} s: {self.describe_failure()}")
            if seconds >= next_report_seconds:
                next_report_seconds += _PROGRESS_INTERVAL_SECONDS
                logger.info("vLLM, %.0f s: %.100s", seconds, "".join(self._read_log_lines()[-1:]) or "starting")
            time.sleep(_POLL_INTERVAL_SECONDS)
        logger.info("%s is ready after %.0f s", name, time.monotonic() - start_time)

    def _read_log_lines(self) -> list[str]:
        """Return the log's last non-blank lines, without their prefixes, colors and secrets."""
        text = ""
        if self.log_file:
            with suppress(OSError), self.log_file.open("rb") as log:
                log.seek(max(0, self.log_file.stat().st_size - _LOG_TAIL_BYTES))
                text = redact_secrets(_TERMINAL_ESCAPE.sub("", log.read().decode(errors="replace")))
        lines = (_LOG_LINE_PREFIX.sub("", line).strip()[:_MAX_LINE_LENGTH] for line in text.splitlines())
        return list(filter(None, lines))


class ServerHandle:
    """One engine's use of the server for `command`. It does not start the server.

    Attributes:
        server: The server, which all handles with an equal command share.
        url: Its URL, as of the last `wait_until_ready`.
    """

    def __init__(self, command: ServerCommand) -> None:
        self.server = _servers.get(command) or _servers.setdefault(command, VllmServer(command))
        self.server.handles.add(self)
        self.url = ""
        self._lock = threading.Lock()
        self._error = ModelError()
        self._failing_until = 0.0

    def wait_until_ready(self) -> None:
        """Start the server unless it is running.

        Raises:
            ModelError: It fails to start.
            ServerDownError: It has crashed since the last call.
        """
        with self._lock:
            if time.monotonic() < self._failing_until:
                raise self._error
            try:
                if self.url and self.server.has_exited:
                    model = self.server.command.model
                    raise ServerDownError(f"vLLM for {model} has exited: {self.server.describe_failure()}")
                self.url = self.server.start()
            except ModelError as error:
                self.url = ""
                self._error = error
                self._failing_until = time.monotonic() + _FAIL_FAST_SECONDS
                raise


_START_LOCK = threading.Lock()  # vLLM measures the free GPU memory, so two servers must not start together
_servers: dict[ServerCommand, VllmServer] = {}


def stop_servers(keep: Collection[str] = ()) -> None:
    """Stop each server whose model is not named in `keep`. Its next request starts it again."""
    for server in list(_servers.values()):
        if server.command.model not in keep:
            server.stop()


def _stop_unused_servers(starting_server: VllmServer) -> None:
    """Free the GPU memory that the servers of earlier configs hold."""
    other_servers = [server for server in list(_servers.values()) if server is not starting_server]
    if other_servers:
        gc.collect()
    for server in other_servers:
        if not server.handles:
            server.stop()


def _is_healthy(port: int) -> bool:
    with suppress(OSError, http.client.HTTPException), closing(http.client.HTTPConnection(_HOST, port, 5)) as client:
        client.request("GET", "/health")
        return client.getresponse().status == 200
    return False


atexit.register(stop_servers)
if hasattr(os, "register_at_fork"):  # the servers belong to the parent process
    os.register_at_fork(after_in_child=_servers.clear)
