"""Map a function over items in a thread pool, so that an engine has concurrent requests to batch."""

import contextvars
import gc
import multiprocessing
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from multiprocessing.pool import IMapIterator, ThreadPool
from typing import TypeVar

import dspy

from hopscope.errors import HopscopeError

Item = TypeVar("Item")
Result = TypeVar("Result")

# Held while a model loads or runs. A model already uses every core, and loading changes transformers' global state.
MODEL_LOCK = threading.RLock()
# Another thread sets this event to cancel a job. Its parallel maps and further model calls raise `StoppedError`.
STOP_EVENT: contextvars.ContextVar[threading.Event | None] = contextvars.ContextVar("stop_event", default=None)
_STOP_POLL_SECONDS = 0.1
_GC_THRESHOLD = 100_000


class StoppedError(Exception):
    """A job was canceled through `STOP_EVENT`."""


def raise_if_stopped() -> None:
    """Raise `StoppedError` if the current context's `STOP_EVENT` is set."""
    stop_event = STOP_EVENT.get()
    if stop_event and stop_event.is_set():
        raise StoppedError


def parallel_map(
    function: Callable[[Item], Result], items: Sequence[Item], advance: Callable[[], None] = lambda: None
) -> list[Result]:
    """Apply a function to each item with `parallel_map_unordered`, and restore the order.

    Args:
        function: The function to apply.
        items: Its inputs.
        advance: A progress callback, called once for each finished item.

    Returns:
        The results in the order of `items`.
    """

    def run_indexed(index: int) -> tuple[int, Result]:
        return index, function(items[index])

    results = {}
    with closing(parallel_map_unordered(run_indexed, range(len(items)))) as finished:
        for index, result in finished:
            results[index] = result
            advance()
    return [results[index] for index in range(len(items))]


def parallel_map_unordered(function: Callable[[Item], Result], items: Sequence[Item]) -> Generator[Result]:
    """Apply a function to each item in up to `dspy.settings.num_threads` threads.

    Args:
        function: The function to apply. It inherits the caller's DSPy settings and context variables.
        items: Its inputs.

    Yields:
        Each result as soon as it is ready.

    Raises:
        StoppedError: `STOP_EVENT` was set.
    """
    context = copy_worker_context()

    def run_item(item: Item) -> Result:
        try:
            return context.copy().run(function, item)
        except Exception:
            raise
        except BaseException as error:  # such as SystemExit, after which the pool would wait forever
            raise HopscopeError(f"a worker thread was ended by {error!r}") from error

    thread_count = max(1, min(dspy.settings.num_threads, len(items)))
    # Unlike an executor's threads, a ThreadPool's do not delay the exit after Ctrl-C.
    with _raise_gc_threshold(), ThreadPool(thread_count) as pool:
        results = pool.imap_unordered(run_item, items)
        for _ in items:
            yield _wait_for_next(results)


def copy_worker_context() -> contextvars.Context:
    """Copy the caller's context variables, without DSPy's history and trace, which would retain thousands of calls."""
    with dspy.context(disable_history=True, trace=None):
        return contextvars.copy_context()


def _wait_for_next(results: "IMapIterator[Result]") -> Result:
    """Block until the next result, and poll `STOP_EVENT` meanwhile, so that a hung call does not delay a stop."""
    while True:
        raise_if_stopped()
        with suppress(multiprocessing.TimeoutError):
            result = results.next(_STOP_POLL_SECONDS)
            raise_if_stopped()  # the stop may have turned this result into a failure
            return result


@contextmanager
def _raise_gc_threshold() -> Iterator[None]:
    """Raise the generation-0 GC threshold. At the default, full collections take 10% of the wall time."""
    original_threshold = gc.get_threshold()[0]
    if not 0 < original_threshold < _GC_THRESHOLD:
        yield
        return
    gc.set_threshold(_GC_THRESHOLD)
    try:
        yield
    finally:
        gc.set_threshold(original_threshold)
