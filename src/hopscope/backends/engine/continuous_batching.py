"""The continuous-batching decoding loop: schedule, run the model, sample, and recover from out-of-memory errors."""

import logging
import math
import time

from hopscope.backends.engine.decoder import Decoder
from hopscope.backends.engine.devices import is_out_of_memory
from hopscope.backends.engine.model_runner import ModelRunner
from hopscope.backends.engine.prompt_processor import PromptProcessor
from hopscope.backends.engine.sampler import sample_from_hidden_states
from hopscope.backends.engine.scheduler import Scheduler
from hopscope.backends.engine.speculation import sample_along_drafts
from hopscope.errors import ModelError

logger = logging.getLogger(__name__)
# After an idle period the token budget starts small and grows at each step, so that the first requests finish soon.
_IDLE_SECONDS = 0.5
_INITIAL_TOKEN_BUDGET = 160
_TOKEN_BUDGET_GROWTH = 2.5
_IDLE_BATCH_WAIT_SECONDS = 0.01
_CPU_SPECULATION_BUDGET = 24  # on a CPU, a pass over this many tokens takes little longer than a pass over one
# Out-of-memory recovery stops halving at these values.
_MIN_TOKEN_BUDGET = 16
_MIN_KV_CACHE_SLOTS = 2048


class ContinuousBatchingDecoder(Decoder):
    """Runs one packed forward pass per step, over the tokens that are not in the radix cache yet.

    Args:
        model_runner: The model and its KV cache pool.
        processor: The model's prompt processor.
        max_token_budget: The maximum number of tokens per step.
        has_bidirectional_images: Whether the tokens of an image all attend to each other.

    Attributes:
        is_device_asynchronous: Whether the device computes while Python continues. Tokenizing and resolving futures
            then overlap with the forward pass.
        computed_token_count: The total number of tokens that went through the model.
    """

    def __init__(
        self,
        model_runner: ModelRunner,
        processor: PromptProcessor,
        max_token_budget: int,
        has_bidirectional_images: bool,
    ) -> None:
        super().__init__(model_runner.model, processor)
        self.model_runner = model_runner
        self.is_device_asynchronous = self.model.device.type != "cpu"
        self.computed_token_count = 0
        capacity = model_runner.kv_pool.capacity
        self._scheduler = Scheduler(
            self._queue,
            self._create_sequence,
            model_runner.prompt_encoder,
            capacity,
            self._context_length or capacity,
            has_bidirectional_images,
        )
        self._lm_head = self.model.get_output_embeddings()
        self._max_token_budget = max_token_budget
        self._token_budget = max_token_budget
        self._last_step_time = -math.inf

    @property
    def has_unfinished_requests(self) -> bool:
        return bool(self._queue or self._scheduler.waiting or self._scheduler.running or self._scheduler.finished)

    @property
    def batch_wait_seconds(self) -> float:
        """An idle CPU waits for the requests that start together, since each pass reads all weights."""
        return 0.0 if self.is_device_asynchronous or self.has_unfinished_requests else _IDLE_BATCH_WAIT_SECONDS

    def _run_step(self) -> None:
        scheduler = self._scheduler
        was_idle = not (scheduler.waiting or scheduler.running or scheduler.finished)
        if was_idle and time.monotonic() - self._last_step_time > _IDLE_SECONDS:
            self._token_budget = min(_INITIAL_TOKEN_BUDGET, self._max_token_budget)
        try:
            self._run_forward_pass()
            self._token_budget = min(math.ceil(_TOKEN_BUDGET_GROWTH * self._token_budget), self._max_token_budget)
        except Exception as error:
            self._recover_from_error(error)
        scheduler.abort_stopped_requests()
        scheduler.free_finished_requests()
        self._last_step_time = time.monotonic()
        # Woken callers compete for the GIL, so an asynchronous device first gets its next forward pass.
        has_next_pass = self._queue or scheduler.waiting or scheduler.running
        if not (self.is_device_asynchronous and has_next_pass):
            self._resolve_futures()

    def _run_forward_pass(self) -> None:
        if not self.is_device_asynchronous:
            self._scheduler.tokenize_queued_requests()
        speculation_budget = 0 if self.is_device_asynchronous else _CPU_SPECULATION_BUDGET
        scheduled = self._scheduler.schedule(self._token_budget, speculation_budget)
        sampler_outputs = []
        if scheduled.batch.spans:
            hidden_states = self.model_runner.run_batch(scheduled.batch, scheduled.output_indices)
            sequences = [request.sequence for request in scheduled.sampling_requests]
            if sequences:
                sampler_outputs = sample_from_hidden_states(sequences, hidden_states[: len(sequences)], self._lm_head)
            self.computed_token_count += len(scheduled.batch.tokens)
        self._scheduler.tokenize_queued_requests()
        self._resolve_futures()
        for output in sampler_outputs:
            output.append_to_sequences()
        if scheduled.drafts:
            sample_along_drafts(scheduled.drafts, hidden_states, self._lm_head)
        self._scheduler.update_from_samples(scheduled)

    def _resolve_futures(self) -> None:
        for sequence in self._scheduler.finished:
            sequence.resolve_future()
        self._scheduler.finished.clear()

    def _recover_from_error(self, error: Exception) -> None:
        """Retry with less memory, or fail the running requests. The cache is reset, as some slots may be unwritten."""
        can_retry = is_out_of_memory(error) and self._reduce_memory()
        self._scheduler.reset_cache(self.model_runner.kv_pool.capacity)
        if can_retry:
            return
        if is_out_of_memory(error):
            error = ModelError(
                f"out of memory even at {self._max_token_budget} tokens per step; lower `engine.memory_mb`: {error}"
            )
        for request in self._scheduler.running:
            request.sequence.fail(error)

    def _reduce_memory(self) -> bool:
        """Halve the KV cache pool if allocating it failed, else the token budget. Return False if neither can be."""
        kv_pool = self.model_runner.kv_pool
        if not kv_pool.is_allocated and kv_pool.capacity > _MIN_KV_CACHE_SLOTS:
            kv_pool.resize(kv_pool.capacity // 2)
            logger.warning("out of memory; reduced the KV cache to %d tokens", kv_pool.capacity)
            return True
        if self._max_token_budget > _MIN_TOKEN_BUDGET:
            self._max_token_budget //= 2
            self._token_budget = min(self._token_budget, self._max_token_budget)
            logger.warning("out of memory; reduced the token budget to %d per step", self._max_token_budget)
            return True
        return False
