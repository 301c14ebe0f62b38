"""Run a reasoning model in two passes: unconstrained reasoning up to a token budget, then the constrained answer.

The second pass appends the closed reasoning block and any prefill to the prompt. Under continuous batching it finds
the prompt and the reasoning in the radix cache.
"""

from collections import OrderedDict
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial

from hopscope.backends.engine.chat_template import THINK_TAGS, ReasoningTags, TemplateOptions
from hopscope.backends.engine.decode_request import DecodeQueue, DecodeRequest
from hopscope.backends.engine.prompt_processor import PromptProcessor
from hopscope.backends.generation import ChatTurn, Completion, GenerationRequest

# By `reasoning_effort`, where None means that it is not set. Any other value gets `_MAX_REASONING_TOKENS`.
REASONING_TOKEN_BUDGETS = {"none": 0, "minimal": 512, "low": 2048, "medium": 8192, None: 8192}
_MAX_REASONING_TOKENS = 32768
_MAX_TAG_TOKENS = 32  # an upper bound for a tag with its surrounding whitespace
_MAX_CACHED_TRACES = 1024


@dataclass(frozen=True)
class ReasoningPlan:
    """How the reasoning pass of one request runs.

    Attributes:
        turns: The request's turns without its prefill.
        prefill: The text that starts the answer, after the reasoning block.
        is_block_open: Whether the prompt ends with the start tag. Otherwise the model may generate that tag or not.
    """

    turns: tuple[ChatTurn, ...]
    prefill: str
    tags: ReasoningTags
    template_options: TemplateOptions
    is_block_open: bool
    token_budget: int


@dataclass(frozen=True)
class _ReasoningTrace:
    """The result of a reasoning pass. `prompt_suffix` follows the generation prompt, and closes the block."""

    text: str
    prompt_suffix: str
    is_truncated: bool
    token_count: int


def plan_reasoning(processor: PromptProcessor, request: GenerationRequest) -> ReasoningPlan | None:
    """Decide from the chat template and `request.reasoning_effort` whether a reasoning pass precedes the answer.

    Args:
        processor: The model's prompt processor.
        request: The request to answer.

    Returns:
        The plan, or None if the model answers directly.
    """
    template = processor.chat_template
    effort = request.reasoning_effort
    is_requested = effort not in (None, "none")
    tags = template.reasoning_tags
    if tags is None and is_requested and template.is_defined:
        tags = THINK_TAGS  # a model can be trained to generate tags that neither its template nor its vocabulary has
    if tags is None or (effort == "none" and template.has_thinking_switch):
        return None
    turns, prefill = _split_prefill(request.turns)
    options = TemplateOptions(enable_thinking=None if effort is None else is_requested)
    prompt = "".join(processor.render_segments(turns, options)).rstrip()
    if prompt.endswith(tags.end):
        return None
    is_block_open = prompt.endswith(tags.start)
    if is_requested and template.has_thinking_switch and not is_block_open:
        options = options._replace(suffix=tags.start + "\n")
        is_block_open = True
    token_budget = REASONING_TOKEN_BUDGETS.get(effort, _MAX_REASONING_TOKENS)
    return ReasoningPlan(turns, prefill, tags, options, is_block_open, token_budget)


class ReasoningController:
    """Turns each request into one or two entries of a decoder's queue. Only the engine thread may use it.

    Args:
        processor: The model's prompt processor.
        eos_token_ids: The tokens that end a completion.
        queue: The decoder's queue.
    """

    def __init__(self, processor: PromptProcessor, eos_token_ids: list[int], queue: DecodeQueue) -> None:
        self._processor = processor
        self._eos_token_ids = eos_token_ids
        self._queue = queue
        # The adapter requests each output field separately, with the earlier ones as prefill. They share one trace.
        self._traces: OrderedDict[GenerationRequest, _ReasoningTrace] = OrderedDict()

    def submit_request(self, request: GenerationRequest, future: Future[Completion]) -> None:
        """Queue the first pass of `request`. `future` receives the answer with its reasoning, or any error."""
        try:
            plan = plan_reasoning(self._processor, request)
        except Exception as error:
            future.set_exception(error)
            return
        if plan is None:
            self._queue.append(DecodeRequest(request, future))
            return
        reasoning_request = _build_reasoning_request(request, plan)
        if plan.prefill and reasoning_request in self._traces:
            self._submit_answer(request, future, plan, replace(self._traces[reasoning_request], token_count=0))
            return
        reasoning_future: Future[Completion] = Future()
        reasoning_future.add_done_callback(partial(self._handle_reasoning, request, future, plan))
        should_stop = partial(self._should_stop, plan)
        reserved_tokens = request.max_tokens + len(plan.prefill) + 2 * _MAX_TAG_TOKENS
        self._queue.append(
            DecodeRequest(reasoning_request, reasoning_future, plan.template_options, should_stop, reserved_tokens)
        )

    def _should_stop(self, plan: ReasoningPlan, token_ids: list[int]) -> bool:
        """Stop at the end tag, or as soon as it is clear that the model does not open a reasoning block."""
        if not plan.is_block_open and len(token_ids) <= _MAX_TAG_TOKENS:
            text = self._decode_tokens(token_ids).lstrip().rstrip("\N{REPLACEMENT CHARACTER}")
            if not text.startswith(plan.tags.start):
                return len(token_ids) == _MAX_TAG_TOKENS or not plan.tags.start.startswith(text)
            if plan.token_budget == 0:
                return True
        return plan.tags.end in self._decode_tokens(token_ids[-_MAX_TAG_TOKENS:])

    def _handle_reasoning(
        self,
        request: GenerationRequest,
        future: Future[Completion],
        plan: ReasoningPlan,
        reasoning_future: Future[Completion],
    ) -> None:
        try:
            trace = self._parse_trace(reasoning_future.result(), plan)
        except Exception as error:
            future.set_exception(error)
            return
        if trace is None:
            self._queue.appendleft(DecodeRequest(request, future, is_continuation=True))
            return
        if request.is_deterministic:
            self._traces[_build_reasoning_request(request, plan)] = trace
            if len(self._traces) > _MAX_CACHED_TRACES:
                self._traces.popitem(last=False)
        self._submit_answer(request, future, plan, trace)

    def _parse_trace(self, completion: Completion, plan: ReasoningPlan) -> _ReasoningTrace | None:
        """Return None if the model opened no block. Close a block that the budget or an EOS token left open."""
        token_ids = [token.id for token in completion.tokens if token.id is not None]
        text = self._decode_tokens([token_id for token_id in token_ids if token_id not in self._eos_token_ids])
        opening = ""
        if not plan.is_block_open:
            if not text.lstrip().startswith(plan.tags.start):
                return None
            whitespace, start_tag, text = text.partition(plan.tags.start)
            opening = whitespace + start_tag
        text, end_tag, _ = text.partition(plan.tags.end)
        if not end_tag:
            text = (text.rstrip() if plan.token_budget else "") + "\n"
        block = opening + self._processor.escape_special_tokens(text) + plan.tags.end + plan.tags.separator
        return _ReasoningTrace(text.strip(), plan.template_options.suffix + block, completion.truncated, len(token_ids))

    def _submit_answer(
        self, request: GenerationRequest, future: Future[Completion], plan: ReasoningPlan, trace: _ReasoningTrace
    ) -> None:
        suffix = trace.prompt_suffix + self._processor.escape_special_tokens(plan.prefill)
        answer_future: Future[Completion] = Future()
        answer_future.add_done_callback(partial(_attach_trace, trace, future))
        options = plan.template_options._replace(suffix=suffix)
        answer_request = replace(request, turns=plan.turns)
        self._queue.appendleft(DecodeRequest(answer_request, answer_future, options, is_continuation=True))

    def _decode_tokens(self, token_ids: list[int]) -> str:
        return self._processor.tokenizer.backend_tokenizer.decode(token_ids, skip_special_tokens=False)


def _split_prefill(turns: tuple[ChatTurn, ...]) -> tuple[tuple[ChatTurn, ...], str]:
    role, parts = turns[-1]
    if role == "assistant" and len(turns) > 1 and all(isinstance(part, str) for part in parts):
        return turns[:-1], "".join(map(str, parts))
    return turns, ""


def _build_reasoning_request(request: GenerationRequest, plan: ReasoningPlan) -> GenerationRequest:
    return GenerationRequest(
        turns=plan.turns,
        max_tokens=plan.token_budget or _MAX_TAG_TOKENS,
        temperature=request.temperature,
        top_p=request.top_p,
        top_k=request.top_k,
        seed=request.seed,
        reasoning_effort=request.reasoning_effort,
        stop_event=request.stop_event,
    )


def _attach_trace(trace: _ReasoningTrace, future: Future[Completion], answer_future: Future[Completion]) -> None:
    """Resolve `future` with the answer. The reasoning counts as completion tokens, not as prompt tokens."""
    try:
        answer = answer_future.result()
        completion = replace(
            answer,
            reasoning=trace.text or None,
            truncated=answer.truncated or trace.is_truncated,
            prompt_tokens=max(answer.prompt_tokens - trace.token_count, 0),
            completion_tokens=answer.completion_tokens + trace.token_count,
        )
    except Exception as error:
        future.set_exception(error)
    else:
        future.set_result(completion)
