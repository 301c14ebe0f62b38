"""The continuous-batching scheduler: admits requests, fills each forward pass, and preempts when the KV cache is full.

Prefill and decode tokens share one token budget, and a long prompt is prefilled in chunks. The request with the
longest cached prefix is admitted first, before a request with a new image can evict that prefix.
"""

import bisect
import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import NamedTuple

from hopscope.backends.concurrency import StoppedError
from hopscope.backends.engine.decode_request import DecodeQueue, DecodeRequest
from hopscope.backends.engine.devices import strip_oom_traceback
from hopscope.backends.engine.image_encoder import ImageInput
from hopscope.backends.engine.model_runner import ForwardBatch
from hopscope.backends.engine.prompt_encoder import EncodedPrompt, PromptEncoder, is_image_token
from hopscope.backends.engine.radix_cache import PrefixHandle, RadixCache
from hopscope.backends.engine.sequence import SequenceState
from hopscope.backends.engine.speculation import Draft, propose_tokens
from hopscope.errors import InputError

_RESERVED_SLOTS_PER_REQUEST = 16  # kept free during a prefill, so that older requests seldom have to preempt it


class WaitingRequest(NamedTuple):
    """A tokenized request whose images may not be encoded yet.

    `token_ids` has one placeholder per image. `priority` is the length of its cached prefix when it arrived.
    """

    sequence: SequenceState
    token_ids: list[int]
    images: list[ImageInput]
    priority: float


@dataclass(eq=False)
class RunningRequest:
    """An admitted request. `prompt` includes its generated tokens, and `prefix` is the part that is in the KV cache."""

    sequence: SequenceState
    prompt: EncodedPrompt
    prefix: PrefixHandle

    @property
    def uncomputed_count(self) -> int:
        return len(self.prompt.tokens) - len(self.prefix.slots)


class SchedulerOutput(NamedTuple):
    """The next forward pass.

    Attributes:
        sampling_requests: The requests that sample a token after it.
        output_indices: The indices in the batch whose hidden states are needed: the last token of each sampling
            request, and then the tokens of `drafts`.
    """

    batch: ForwardBatch
    sampling_requests: list[RunningRequest]
    output_indices: list[int]
    drafts: dict[SequenceState, Draft]


class Scheduler:
    """Moves requests from `queue` to `waiting` to `running` to `finished`.

    Args:
        queue: Requests that have not been tokenized yet.
        create_sequence: It builds the decoding state of a request.
        prompt_encoder: It tokenizes prompts and encodes their images.
        capacity: The number of KV cache slots.
        context_length: The model's maximum sequence length.
        has_bidirectional_images: Whether an image must be prefilled in one chunk.
    """

    def __init__(
        self,
        queue: DecodeQueue,
        create_sequence: Callable[[DecodeRequest], SequenceState],
        prompt_encoder: PromptEncoder,
        capacity: int,
        context_length: int,
        has_bidirectional_images: bool,
    ) -> None:
        self.waiting: list[WaitingRequest] = []  # by descending priority, then oldest first
        self.running: list[RunningRequest] = []  # oldest first
        self.finished: list[SequenceState] = []
        self._queue = queue
        self._create_sequence = create_sequence
        self._prompt_encoder = prompt_encoder
        self._image_encoder = prompt_encoder.image_encoder
        self._radix_cache = RadixCache(capacity)
        self._context_length = context_length
        self._has_bidirectional_images = has_bidirectional_images

    def tokenize_queued_requests(self) -> None:
        """Move every queued request to `waiting`, and start preprocessing the next images in the background."""
        while self._queue:
            decode_request = self._queue.popleft()
            try:
                images = self._image_encoder.build_image_inputs(decode_request.request.images)
                sequence = self._create_sequence(decode_request)
                token_ids = self._prompt_encoder.tokenize(decode_request.request, decode_request.template_options)
                known_prefix = self._prompt_encoder.encode_known_prefix(token_ids, images)
            except Exception as error:
                decode_request.future.set_exception(error)
                continue
            priority = (
                math.inf if decode_request.is_continuation else self._radix_cache.count_cached_tokens(known_prefix)
            )
            waiting_request = WaitingRequest(sequence, token_ids, images, priority)
            bisect.insort(self.waiting, waiting_request, key=lambda request: -request.priority)
        self._image_encoder.prefetch_images(image for request in self.waiting for image in request.images)

    def schedule(self, token_budget: int, speculation_budget: int) -> SchedulerOutput:
        """Choose the tokens of the next forward pass, and allocate their KV cache slots.

        Args:
            token_budget: The maximum number of tokens. A bidirectional image may exceed it.
            speculation_budget: The number of tokens up to which a smaller batch is filled with draft tokens.

        Returns:
            The batch, which is empty if no request can run.
        """
        batch = ForwardBatch(self._has_bidirectional_images)
        sample_indices = {}
        index = 0
        while len(batch.tokens) < token_budget:
            remaining_budget = token_budget - len(batch.tokens)
            if index == len(self.running) and not self._admit_request(remaining_budget):
                break
            request = self.running[index]
            self._radix_cache.match_prefix(request.prefix, request.prompt.tokens)
            if request.uncomputed_count and not self._reserve_slots(index):
                break
            chunk = self._get_next_chunk(request, remaining_budget)
            if chunk:
                self._radix_cache.insert(request.prefix, chunk)
            # A fully cached prompt still recomputes its last token, for the logits.
            batch.add_tokens(request.prompt, request.prefix.slots, len(chunk) or 1)
            if not request.uncomputed_count:
                sample_indices[request] = len(batch.tokens) - 1
            index += 1
        output = SchedulerOutput(batch, list(sample_indices), list(sample_indices.values()), {})
        self._add_drafts(output, min(token_budget, speculation_budget) - len(batch.tokens))
        return output

    def update_from_samples(self, output: SchedulerOutput) -> None:
        """Append the newly generated tokens of the requests in `output` to their prompts."""
        for request in output.sampling_requests:
            request.prompt.append_tokens(request.sequence.pending_token_ids)
            request.sequence.pending_token_ids.clear()
            if len(request.prompt.tokens) > self._context_length:
                message = (
                    f"the prompt and completion exceed the model's context length of {self._context_length} tokens"
                )
                request.sequence.fail(InputError(message))

    def abort_stopped_requests(self) -> None:
        """Fail the waiting and running requests whose `stop_event` is set."""
        requests: list[WaitingRequest | RunningRequest] = [*self.waiting, *self.running]
        for request in requests:
            if request.sequence.request.is_stopped:
                request.sequence.fail(StoppedError())
        self.finished += [request.sequence for request in self.waiting if request.sequence.is_finished]
        self.waiting = [request for request in self.waiting if not request.sequence.is_finished]

    def free_finished_requests(self) -> None:
        """Move finished requests from `running` to `finished`. Their tokens stay in the radix cache."""
        for request in self.running:
            if request.sequence.is_finished:
                self._radix_cache.release(request.prefix)
                self.finished.append(request.sequence)
        self.running = [request for request in self.running if not request.sequence.is_finished]
        if not self.waiting:
            self._image_encoder.discard_prefetched()

    def reset_cache(self, capacity: int) -> None:
        """Replace the radix cache with an empty one of `capacity` slots. Running requests recompute their tokens."""
        self._radix_cache = RadixCache(capacity)
        for request in self.running:
            request.prefix = self._radix_cache.create_handle()

    def _add_drafts(self, output: SchedulerOutput, token_budget: int) -> None:
        """Append draft tokens to the batch. They enter the radix cache, where the next step finds the accepted ones."""
        decoding_requests = [request for request in output.sampling_requests if request.sequence.token_ids]
        handles = []
        for request in decoding_requests:
            prompt = request.prompt
            max_count = min(token_budget // len(decoding_requests), self._context_length - len(prompt.tokens))
            tokens = propose_tokens(prompt.tokens, max_count) if max_count > 0 else []
            if not (tokens and self._radix_cache.evict(len(tokens))):
                continue
            extended_prompt = replace(prompt, tokens=prompt.tokens.copy(), positions=prompt.positions.copy())
            extended_prompt.append_tokens(tokens)
            handle = self._radix_cache.copy_handle(request.prefix)
            handles.append(handle)
            self._radix_cache.match_prefix(handle, extended_prompt.tokens)
            uncached_tokens = extended_prompt.tokens[len(handle.slots) :]
            if uncached_tokens:
                self._radix_cache.insert(handle, uncached_tokens)
            output.drafts[request.sequence] = Draft(tokens, len(output.output_indices))
            output.output_indices.extend(range(len(output.batch.tokens), len(output.batch.tokens) + len(tokens)))
            output.batch.add_tokens(extended_prompt, handle.slots, len(tokens))
        for handle in handles:
            self._radix_cache.release(handle)

    def _get_next_chunk(self, request: RunningRequest, token_budget: int) -> list[Hashable]:
        tokens = request.prompt.tokens
        start = len(request.prefix.slots)
        end = start + token_budget
        while self._has_bidirectional_images and end < len(tokens) and is_image_token(tokens[end]):
            end += 1
        return tokens[start:end]

    def _reserve_slots(self, index: int) -> bool:
        """Free slots for `running[index]`, preempting the newest requests, which later recompute what was evicted."""
        request = self.running[index]
        slot_count = request.uncomputed_count
        if not request.sequence.token_ids:
            slot_count += _RESERVED_SLOTS_PER_REQUEST * index
        preempt_index = len(self.running) - 1
        while not self._radix_cache.evict(slot_count):
            if preempt_index == index:
                if index == 0:
                    request.sequence.fail(self._build_capacity_error(len(request.prompt.tokens)))
                return False
            self._radix_cache.release(self.running[preempt_index].prefix)
            preempt_index -= 1
        return True

    def _admit_request(self, token_budget: int) -> bool:
        """Start the next waiting request, unless running requests would have to wait for its image preprocessing."""
        if not self.waiting:
            self.tokenize_queued_requests()
        while self.waiting:
            sequence, token_ids, images, _ = self.waiting[0]
            if self.running and not self._image_encoder.poll_images(images):
                return False
            del self.waiting[0]
            try:
                prompt = self._prompt_encoder.encode_prompt(token_ids, images, token_budget)
                self._validate_prompt_length(len(prompt.tokens))
            except Exception as error:
                sequence.fail(strip_oom_traceback(error))
                self.finished.append(sequence)
                continue
            sequence.set_prompt_length(len(prompt.tokens), min(self._context_length, self._radix_cache.capacity))
            self.running.append(RunningRequest(sequence, prompt, self._radix_cache.create_handle()))
            return True
        return False

    def _validate_prompt_length(self, prompt_length: int) -> None:
        if prompt_length >= self._context_length:
            raise InputError(
                f"the prompt has {prompt_length} tokens, and the model's context length is {self._context_length}. "
                "Shorten the prompt, or set a smaller `vlm.image_size` if it has images"
            )
        if prompt_length >= self._radix_cache.capacity:
            raise self._build_capacity_error(prompt_length + 1)

    def _build_capacity_error(self, token_count: int) -> InputError:
        return InputError(
            f"the request needs {token_count} KV cache tokens, but the capacity is {self._radix_cache.capacity}. "
            "Increase `engine.memory_mb`, or lower `vlm.image_size` or `max_tokens`"
        )
