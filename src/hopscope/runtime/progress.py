"""Show progress bars on standard error."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

Item = TypeVar("Item")
Result = TypeVar("Result")


@contextmanager
def progress_bar(label: str, total: int, completed: int = 0, transient: bool = False) -> Iterator[Callable[[], None]]:
    """Show a progress bar for the duration of a `with` block.

    Args:
        label: The text beside the bar.
        total: The number of steps.
        completed: The number of steps that are already complete.
        transient: Whether to remove the bar at the end, for work that may finish before `total`.

    Yields:
        A function that advances the bar by one step.
    """
    progress = Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=Console(file=sys.stderr),
        refresh_per_second=2,
        redirect_stdout=False,
        transient=transient,
    )
    with progress:
        task_id = progress.add_task(label, total=total, completed=completed)
        yield lambda: progress.advance(task_id)


def map_with_progress(function: Callable[[Item], Result], items: Sequence[Item], label: str) -> list[Result]:
    """Apply a function to items in parallel threads, with a progress bar.

    Args:
        function: The function. An exception ends the whole map; `run_examples` isolates failures instead.
        items: Its arguments.
        label: The text beside the bar.

    Returns:
        The results, in the order of `items`.
    """
    from hopscope.backends.concurrency import parallel_map  # imports DSPy, which writing a report does not need

    with progress_bar(label, len(items)) as advance:
        return parallel_map(function, items, advance)


def track_progress(
    items: Iterable[Item], label: str, total: int, completed: int = 0, transient: bool = False
) -> Iterator[Item]:
    """Yield `items`, advancing a `progress_bar` with the other arguments after each one."""
    with progress_bar(label, total, completed, transient) as advance:
        for item in items:
            yield item
            advance()
