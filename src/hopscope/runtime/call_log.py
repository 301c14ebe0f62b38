"""Convert recorded model calls to the JSON that a run stores: prompts, responses, usage and guide effects."""

from collections import Counter
from collections.abc import Iterable
from typing import Final

from dspy.lm15 import Response

from hopscope.backends.call_recording import CallLog, CallRecord
from hopscope.backends.generation import ChatTurn, Completion
from hopscope.core.records import CallEntry, GuideUsage, Usage
from hopscope.runtime.guide_usage import sum_guide_usage

_COUNT_KEYS: Final = ("calls", "cached_calls", "guided_replies", "forced_replies", "input_tokens", "output_tokens")


def serialize_call(call: CallRecord) -> CallEntry:
    """Convert a call to its stored form, from which a surprising score can be traced without the model.

    Args:
        call: The recorded call.

    Returns:
        The prompt as it was sent, with `[image]` for each image, the raw output, and any reasoning.
    """
    prompt = call.request if call.engine is None else _serialize_turns(call.sent_turns)
    entry = CallEntry(prompt=prompt, output=None, truncated=False)
    if isinstance(call.response, Response):
        entry["output"] = (call.completion and call.completion.raw_text) or call.response.text
        entry["truncated"] = call.completion.truncated if call.completion else call.response.finish_reason == "length"
    elif call.response is not None:
        entry["output"] = str(call.response)
    if call.completion and call.completion.reasoning:
        entry["reasoning"] = call.completion.reasoning
    return entry


def compute_usage(log: CallLog) -> Usage:
    """Count the calls, tokens, cost and guided completions in a log."""
    usage = sum_usage(
        _compute_call_usage(call.response, call.completion) for call in log.calls if isinstance(call.response, Response)
    )
    outcomes = Counter(record.outcome for record in log.guides)
    usage["guided_replies"] = outcomes["narrowed"] + outcomes["forced"]
    usage["forced_replies"] = outcomes["forced"]
    return usage


def sum_usage(usages: Iterable[Usage | None]) -> Usage:
    """Add up usage records.

    Args:
        usages: The records. A row from an earlier release may have None, or lack some keys.

    Returns:
        The totals.
    """
    total = _build_empty_usage()
    for usage in filter(None, usages):
        for key in _COUNT_KEYS:
            total[key] += usage[key] if key in usage else 0
        cost = usage.get("cost")
        if cost is not None:
            total["cost"] = (total["cost"] or 0) + cost
    return total


def summarize_guides(log: CallLog) -> dict[str, GuideUsage]:
    """Count what each guide did in a log.

    Args:
        log: The log of one sample.

    Returns:
        The counts by predictor name, such as `Caption.predict`. Predictors without a guide are absent.
    """
    usages = []
    for record in log.guides:
        usage = GuideUsage(narrowed=0, forced=0, skipped={})
        if record.outcome == "skipped":
            usage["skipped"][str(record.reason)] = 1
        else:
            usage[record.outcome] = 1
        usages.append({record.predictor_name: usage})
    return sum_guide_usage(usages)


def _serialize_turns(turns: Iterable[ChatTurn]) -> list[list[str]]:
    return [[role, "".join(part if isinstance(part, str) else "[image]" for part in parts)] for role, parts in turns]


def _compute_call_usage(response: Response, completion: Completion | None) -> Usage:
    usage = _build_empty_usage()
    if completion and completion.cached:
        usage["cached_calls"] = 1
        return usage
    usage["calls"] = 1
    usage["input_tokens"] = response.usage.input_tokens or 0
    usage["output_tokens"] = response.usage.output_tokens or 0
    usage["cost"] = completion.cost if completion else None
    return usage


def _build_empty_usage() -> Usage:
    return Usage(
        calls=0, cached_calls=0, guided_replies=0, forced_replies=0, input_tokens=0, output_tokens=0, cost=None
    )
