"""Run samples on a pool of Ray actors.

Each actor loads its own model and receives all the questions of an image together. Only the driver writes the run
directory.
"""

import logging
import math
import os
import tempfile
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import ray
from ray.util import ActorPool

from hopscope.backends.concurrency import parallel_map_unordered
from hopscope.backends.cost_meter import CostTotals, get_cost_meter, track_cost
from hopscope.backends.models import get_sample_concurrency
from hopscope.backends.response_scope import CURRENT_SCOPE, ResponseScope
from hopscope.config import Config, RaySettings
from hopscope.errors import HopscopeError, InputError, find_hopscope_cause
from hopscope.runtime.file_transfer import (
    FileBundles,
    collect_file_bundles,
    deserialize_on_worker,
    get_transfer_directory,
    localize_config,
    serialize_for_worker,
)
from hopscope.runtime.session import configure, get_inference_models
from hopscope.runtime.worker_protocol import WorkItem

logger = logging.getLogger(__name__)
Result = TypeVar("Result")
_MAX_IMAGES_PER_BATCH = 32
_MAX_RESTARTS_PER_WORKER = 3
_STARTUP_POLL_SECONDS = 0.5


class _WorkerResources(NamedTuple):
    worker_count: int
    num_cpus: float  # for each worker
    num_gpus: float


class _BatchResult(NamedTuple):
    batch_index: int
    results: list[Any]
    totals: CostTotals


class WorkerActor:
    """The Ray actor of one worker."""

    def start(self, config: Config, bundles: FileBundles, file_refs: dict[Path, Any], function_payload: bytes) -> Any:
        """Activate the config with local copies of its files, and return the result of the serialized function."""
        configure(localize_config(config, bundles, lambda file: ray.get(file_refs[file])))
        return deserialize_on_worker(function_payload, get_transfer_directory())()

    def load_function(self, function_payload: bytes) -> None:
        """Set the function that `run_batch` applies. Its demos' images are cached, since they outlive a batch."""
        self._function = deserialize_on_worker(function_payload, get_transfer_directory())

    def run_batch(
        self, batch_index: int, batch_payload: bytes, cache: bool | None, scope_tokens: tuple[str, ...]
    ) -> _BatchResult:
        """Apply the function to each work item of a batch, under the driver's cache policy and response scope."""
        with (
            tempfile.TemporaryDirectory() as image_directory,
            track_cost(cache=cache) as meter,
            CURRENT_SCOPE.bind(ResponseScope(scope_tokens)),
        ):
            items = deserialize_on_worker(batch_payload, Path(image_directory))
            return _BatchResult(batch_index, list(parallel_map_unordered(self._function, items)), meter.totals)


class RayWorkers:
    """`Workers` that are Ray actors. Call `broadcast`, which starts them, and then `map` at most once.

    An actor joins the pool when it has started, so one that waits for resources delays nothing. An actor that dies is
    replaced, and its batch runs again on any actor. Ray's own `max_restarts` would instead hold that batch until the
    lost machine's resources return.
    """

    def __init__(self, config: Config, settings: RaySettings) -> None:
        self._config = config
        self._resources = _plan_resources(config, settings)
        self._actor_class = ray.remote(WorkerActor).options(
            num_cpus=self._resources.num_cpus, num_gpus=self._resources.num_gpus
        )
        self._bundles = collect_file_bundles(config)
        self._file_refs = {
            file: ray.put(file.read_bytes()) for bundle in self._bundles.values() for file in bundle.files.values()
        }
        self._actors: list[Any] = []
        self._starting_actors: dict[Any, Any] = {}  # by the future of their `start`
        self._broadcast_payload = b""
        self._broadcast_result: Any = None
        self._restart_count = 0

    def broadcast(self, function: Callable[[], Result]) -> Result:
        """Start the actors, and return the first one's result. `map` checks that the others agree."""
        self._broadcast_payload = serialize_for_worker(function)
        for _ in range(self._resources.worker_count):
            self._start_actor()
        while True:
            (future,), _ = ray.wait(list(self._starting_actors))
            with self._handle_actor_errors():
                self._broadcast_result = ray.get(future)
                return self._broadcast_result
            del self._starting_actors[future]

    def map(self, function: Callable[[WorkItem], Result], items: Sequence[WorkItem]) -> Generator[Result]:
        """Yield the function's results as each batch finishes."""
        function_ref = ray.put(serialize_for_worker(function))
        unfinished_batches = dict(enumerate(self._split_into_batches(items)))
        queued_indices: deque[int] = deque()
        pool = ActorPool([])
        meter = get_cost_meter()
        scope = CURRENT_SCOPE.get()

        def submit_batch(actor: Any, index: int) -> Any:
            payload = serialize_for_worker(unfinished_batches[index])
            return actor.run_batch.remote(index, payload, meter.cache, scope.tokens if scope else ())

        while unfinished_batches:
            if not queued_indices and not pool.has_next():  # at first all batches, and later those of dead actors
                queued_indices.extend(unfinished_batches)
            self._add_started_actors(pool, function_ref)
            while queued_indices and pool.has_free():
                pool.submit(submit_batch, queued_indices.popleft())
            finished_batch = self._wait_for_batch(pool) if pool.has_next() else None
            if finished_batch is not None:
                index, results, totals = finished_batch
                meter.record(totals)
                del unfinished_batches[index]
                yield from results

    def close(self) -> None:
        """Kill the actors."""
        for actor in self._actors:
            ray.kill(actor)

    def _start_actor(self) -> None:
        actor = self._actor_class.remote()
        self._actors.append(actor)
        future = actor.start.remote(self._config, self._bundles, self._file_refs, self._broadcast_payload)
        self._starting_actors[future] = actor

    def _add_started_actors(self, pool: ActorPool, function_ref: Any) -> None:
        """Add an actor that has started to the pool, waiting for one only if the pool is empty."""
        if not self._starting_actors:
            return
        timeout = 0 if pool.has_next() or pool.has_free() else None
        futures, _ = ray.wait(list(self._starting_actors), timeout=timeout)
        for future in futures:
            actor = self._starting_actors.pop(future)
            with self._handle_actor_errors():
                result = ray.get(future)
                if result != self._broadcast_result:
                    raise InputError(
                        f"the workers differ, so set vlm.dtype and vlm.revision: {self._broadcast_result} and {result}"
                    )
                actor.load_function.remote(function_ref)
                pool.push(actor)

    def _wait_for_batch(self, pool: ActorPool) -> _BatchResult | None:
        """Return the next finished batch, or None if an actor died or it is time to look for started actors."""
        with self._handle_actor_errors():
            try:
                return pool.get_next_unordered(timeout=_STARTUP_POLL_SECONDS if self._starting_actors else None)
            except TimeoutError as error:
                if isinstance(error, ray.exceptions.RayTaskError):  # raised by the function, not by the pool
                    raise
        return None

    @contextmanager
    def _handle_actor_errors(self) -> Iterator[None]:
        """Re-raise an exception from an actor's code, and suppress an actor's death by starting a replacement."""
        try:
            yield
        except ray.exceptions.RayTaskError as error:
            raise find_hopscope_cause(error.cause) from None
        except (ray.exceptions.RayActorError, ray.exceptions.OutOfMemoryError) as error:
            self._restart_count += 1
            if self._restart_count > _MAX_RESTARTS_PER_WORKER * self._resources.worker_count:
                raise HopscopeError(f"workers keep dying; the same command resumes the run: {error}") from None
            logger.warning("a worker died; its questions will run on another")
            self._start_actor()

    def _split_into_batches(self, items: Sequence[WorkItem]) -> Iterator[list[WorkItem]]:
        """Split between images, into batches large enough to fill an engine and small enough to occupy all workers."""
        concurrency = get_sample_concurrency(self._config.vlm, self._config.engine, self._resources.num_gpus > 0)
        target_size = min(2 * concurrency, math.ceil(len(items) / (2 * self._resources.worker_count)))
        batch: list[WorkItem] = []
        image_count = 0
        for _, cluster_items in groupby(items, key=lambda item: item[0].cluster):
            batch.extend(cluster_items)
            _, images = batch[-1]
            image_count += images is not None
            if len(batch) >= target_size or image_count >= _MAX_IMAGES_PER_BATCH:
                yield batch
                batch = []
                image_count = 0
        if batch:
            yield batch


@contextmanager
def open_ray_workers(config: Config, settings: RaySettings) -> Iterator[RayWorkers]:
    """Create Ray workers for the duration of a `with` block.

    Args:
        config: The config that each worker activates.
        settings: Its `[ray]` section. `address` is used only if this process is not connected to Ray already.

    Yields:
        The workers.

    Raises:
        InputError: If the cluster is unreachable, or no machine has the resources of one worker.
    """
    with ExitStack() as stack:
        if not ray.is_initialized():
            _connect_to_ray(settings.address)
            stack.callback(ray.shutdown)
        workers = RayWorkers(config, settings)
        stack.callback(workers.close)
        yield workers


def _connect_to_ray(address: str | None) -> None:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    # Anyone who can reach Ray's ports can run code, so a cluster that we start listens only on the loopback interface.
    local_options = {} if address else {"include_dashboard": False, "_node_ip_address": "127.0.0.1"}
    try:
        ray.init(address or "local", logging_level=logging.ERROR, **local_options)
    except ConnectionError as error:
        raise InputError(f"ray.address {address}: {error}") from error


def _plan_resources(config: Config, settings: RaySettings) -> _WorkerResources:
    """Default to one worker for each GPU, or else for each machine, with equal shares of the cluster."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    totals = ray.cluster_resources()
    gpu_count = totals.get("GPU", 0) if _can_use_gpu(config) else 0
    worker_count = settings.workers or int(gpu_count) or len(nodes)
    num_cpus = settings.num_cpus
    if num_cpus is None:
        cpu_share = totals.get("CPU", 1) / worker_count
        largest_cpu_count = max(node.get("CPU", 1) for node in nodes)
        num_cpus = min(int(cpu_share) or cpu_share, largest_cpu_count)  # Ray accepts a fraction only below 1
    num_gpus = min(1, gpu_count / worker_count) if settings.num_gpus is None else settings.num_gpus
    if not any(node.get("CPU", 0) >= num_cpus and node.get("GPU", 0) >= num_gpus for node in nodes):
        # Ray would wait indefinitely for such a machine.
        raise InputError(
            f"no machine of the cluster can give a worker ray.num_cpus = {num_cpus:g} and ray.num_gpus = {num_gpus:g}"
        )
    return _WorkerResources(worker_count, num_cpus, num_gpus)


def _can_use_gpu(config: Config) -> bool:
    has_detector = bool(config.grounder.model_fields_set) and config.grounder.kind in ("detector", "glip", "combined")
    models = get_inference_models(config).values()
    return has_detector or any(model.has_local_weights and model.device != "cpu" for model in models)
