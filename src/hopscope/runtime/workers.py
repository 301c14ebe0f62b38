"""Select where a run's samples execute: on threads of this process, or on Ray actors."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from hopscope.backends.concurrency import parallel_map_unordered
from hopscope.backends.cost_meter import validate_no_cost_limit
from hopscope.backends.dry_run import get_dry_run
from hopscope.backends.models import clear_server_capabilities
from hopscope.config import Config
from hopscope.errors import require_extra
from hopscope.runtime.session import get_inference_models, using
from hopscope.runtime.worker_protocol import Workers, WorkItem

Result = TypeVar("Result")


class ThreadWorkers:
    """`Workers` that are threads of this process."""

    def broadcast(self, function: Callable[[], Result]) -> Result:
        return function()

    def map(self, function: Callable[[WorkItem], Result], items: Sequence[WorkItem]) -> Generator[Result]:
        return parallel_map_unordered(function, items)


@contextmanager
def open_workers(config: Config) -> Iterator[Workers]:
    """Start workers for the duration of a `with` block.

    Args:
        config: The config that the workers activate. With a `[ray]` section they are Ray actors, else threads.

    Yields:
        The workers.
    """
    if config.ray is None or get_dry_run():
        clear_server_capabilities()
        with using(config):
            yield ThreadWorkers()
        return
    for role, settings in get_inference_models(config).items():
        if not settings.has_local_weights:
            validate_no_cost_limit(f"Ray workers would call the server of `{role}`; remove the [ray] section")
    require_extra("ray", "a [ray] section", "ray")
    from hopscope.runtime.ray_workers import open_ray_workers

    with open_ray_workers(config, config.ray) as workers:
        yield workers
