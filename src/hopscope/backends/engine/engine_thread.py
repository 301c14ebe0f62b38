"""The single background thread that runs all local models, and the queue through which callers reach it.

There is only one because torch keeps a thread pool and kernel caches for each thread that calls it.
"""

import atexit
import queue
import threading
from concurrent.futures import Future
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple, Protocol

from hopscope.backends.concurrency import MODEL_LOCK, STOP_EVENT
from hopscope.backends.generation import Completion, GenerationRequest

if TYPE_CHECKING:
    from hopscope.backends.engine.decoder import Decoder


class DecoderOwner(Protocol):
    """An engine whose `decoder` property loads the model at first use."""

    @property
    def decoder(self) -> "Decoder": ...


class _Submission(NamedTuple):
    engine: DecoderOwner
    request: GenerationRequest
    future: Future[Completion]


class EngineThread:
    """Steps every engine that has unfinished requests, round-robin."""

    def __init__(self) -> None:
        self._submissions: queue.SimpleQueue[_Submission | None] = queue.SimpleQueue()  # None requests shutdown
        self._active_engines: dict[DecoderOwner, list[_Submission]] = {}  # with submissions not yet in the decoder
        self._thread = threading.Thread()
        self._start_lock = threading.Lock()
        atexit.register(self._shut_down)

    def generate(self, engine: DecoderOwner, request: GenerationRequest) -> Completion:
        """Run `request` on the decoder of `engine`, and block until it finishes. Any thread may call this."""
        with self._start_lock:
            if not self._thread.is_alive():
                self._thread = threading.Thread(target=self._run_loop, name="hopscope-engine", daemon=True)
                self._thread.start()
        future: Future[Completion] = Future()
        self._submissions.put(_Submission(engine, replace(request, stop_event=STOP_EVENT.get()), future))
        return future.result()

    def _run_loop(self) -> None:
        while self._receive_submissions():
            for engine in list(self._active_engines):
                if not self._step_engine(engine):
                    return

    def _step_engine(self, engine: DecoderOwner) -> bool:
        """Run one step of `engine`. Return False on shutdown."""
        submissions = self._active_engines[engine]
        with MODEL_LOCK:  # otherwise the decoder could be unloaded before it has received its requests
            try:
                decoder = engine.decoder
            except Exception as error:
                for submission in self._active_engines.pop(engine):
                    submission.future.set_exception(error)
                return True
            if not self._receive_submissions(decoder.batch_wait_seconds):
                return False
            for submission in submissions:
                decoder.add_request(submission.request, submission.future)
            submissions.clear()
            decoder.step()
        if not decoder.has_unfinished_requests:
            del self._active_engines[engine]
        return True

    def _receive_submissions(self, timeout: float = 0.0) -> bool:
        """Drain the queue until it stays empty for `timeout` seconds, or block if idle. Return False on shutdown."""
        while True:
            try:
                submission = self._submissions.get(timeout=timeout if self._active_engines else None)
            except queue.Empty:
                return True
            if submission is None:
                return False
            self._active_engines.setdefault(submission.engine, []).append(submission)

    def _shut_down(self) -> None:
        # The interpreter aborts if it exits while a thread is inside torch.
        if self._thread.is_alive():
            self._submissions.put(None)
            self._thread.join()


ENGINE_THREAD = EngineThread()
