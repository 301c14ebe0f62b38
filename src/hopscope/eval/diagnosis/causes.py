"""Derive each answer's cause from its evidence. This calls no model."""

from collections.abc import Sequence
from typing import NamedTuple, TypedDict

from hopscope.core.diagnosis import Cause, RowDiagnosis
from hopscope.core.sample import Sample
from hopscope.eval.diagnosis.blind_answers import BlindResult, find_blind_shortcuts
from hopscope.eval.diagnosis.probes import Evidence, find_failed_step
from hopscope.tasks.normalization import normalize_text


class Finding(NamedTuple):
    """A cause, with the evidence for it as a phrase."""

    cause: Cause | None
    reason: str | None
    failed_hop: int | None = None


class DiagnosedKeys(TypedDict):
    """The keys that a diagnosis adds to a `SampleResult`."""

    cause: Cause | None
    failed_hop: int | None
    diagnosis: RowDiagnosis


def assign_causes(probed_samples: Sequence[tuple[Sample, Evidence]]) -> dict[str, DiagnosedKeys]:
    """Diagnose the answers of a run. They are read together, since a guess shows only among other blind answers.

    Args:
        probed_samples: Each sample with its evidence.

    Returns:
        The keys to add to each row, by sample id.
    """
    blind_results = [
        BlindResult(sample, probe)
        for sample, evidence in probed_samples
        for probe in evidence["probes"]
        if probe["kind"] == "blind"
    ]
    shortcut_ids = find_blind_shortcuts(blind_results)
    return {sample.id: _diagnose_answer(evidence, sample.id in shortcut_ids) for sample, evidence in probed_samples}


def explain_wrong_answer(evidence: Evidence) -> Finding:
    """Find the cause of an answer that the metric rejects."""
    if evidence["means_gold"]:
        return Finding("wording", "the answer means the gold one, and the metric rejects it")
    failed_step = find_failed_step(evidence)
    if failed_step and failed_step["type"] == "beyond-visual":
        return Finding("knowledge", "the first step that fails is beyond-visual", failed_step["hop"])
    if failed_step:
        return Finding("perception", "the first step that fails is visual", failed_step["hop"])
    if evidence["distrust_reason"]:
        return Finding("unknown", evidence["distrust_reason"])
    if not evidence["step_count"]:
        return Finding("unknown", "the question has no steps")
    if _count_left_out_steps(evidence):
        return Finding("unknown", "a step is left out, and no other step fails")
    last_step = evidence["probes"][evidence["step_count"] - 1]
    if normalize_text(last_step["answer"]) == normalize_text(evidence["response"]):
        return Finding("unknown", "the last step accepts the answer that the whole question rejects")
    return Finding("composition", "every step is correct alone, and the whole is wrong")


def _explain_correct_answer(evidence: Evidence, is_blind_shortcut: bool) -> Finding:
    failed_step = find_failed_step(evidence)
    if failed_step:
        return Finding("shortcut", "the answer is correct although a step fails", failed_step["hop"])
    if is_blind_shortcut:
        return Finding("shortcut", "the answer is also correct without the image, beyond what guessing gives")
    return Finding(None, None)


def _diagnose_answer(evidence: Evidence, is_blind_shortcut: bool) -> DiagnosedKeys:
    if evidence["is_correct"]:
        finding = _explain_correct_answer(evidence, is_blind_shortcut)
    else:
        finding = explain_wrong_answer(evidence)
    diagnosis = RowDiagnosis(
        oracle=True,
        source=evidence["source"],
        step_count=evidence["step_count"],
        steps_left_out=_count_left_out_steps(evidence),
        probes=evidence["probes"],
        crop_fixes=next((probe["correct"] for probe in evidence["probes"] if probe["kind"] == "crop"), None),
        reason=finding.reason,
    )
    return DiagnosedKeys(cause=finding.cause, failed_hop=finding.failed_hop, diagnosis=diagnosis)


def _count_left_out_steps(evidence: Evidence) -> int:
    return evidence["step_count"] - sum(probe["kind"] == "step" for probe in evidence["probes"])
