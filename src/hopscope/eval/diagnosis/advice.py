"""Say what to try against each cause that a diagnosis found."""

from collections.abc import Mapping

from hopscope.core.diagnosis import Advice, Cause, CauseShare
from hopscope.core.records import DiagnosisSummary

_MAX_NAMED_RELATIONS = 3
_CROP_SHARE_THRESHOLD = 30  # percent; asking again on any other view of the image fixes a few steps
_ADVICE_BY_CAUSE: dict[Cause, str] = {
    "knowledge": (
        "The model sees the objects but lacks a fact. Pass the facts in a column with --input, retrieve them in your "
        "program, or use a larger model."
    ),
    "composition": (
        "The model answers every step but does not combine them. Try --program decompose or --program cot, or "
        "hopscope optimize to add examples."
    ),
    "wording": (
        "These answers are right, and the metric rejects them. Show the expected form in the instruction or in "
        "examples (hopscope optimize), or score with --metric normalized or --metric judge."
    ),
    "unknown": (
        "These questions lack steps that can be trusted. Add a `steps` column, give GQA's graphs with --scene-graphs, "
        "or name a large model as `teacher`."
    ),
    "shortcut": (
        "These answers are correct without the reasoning that their questions ask for, so accuracy overstates it. "
        "Also measure on questions from hopscope generate --shortcut-free."
    ),
}


def list_advice(by_cause: Mapping[Cause, CauseShare], summary: DiagnosisSummary) -> list[Advice]:
    """List what to try.

    Args:
        by_cause: The share of each cause.
        summary: The figures of the probes.

    Returns:
        One entry for each cause that occurs, from the most frequent. `shortcut`, which costs no accuracy, is last.
    """
    texts = _ADVICE_BY_CAUSE | {"perception": _format_perception_advice(summary)}
    causes = [cause for cause, share in by_cause.items() if share["n"]]
    causes.sort(key=lambda cause: (cause == "shortcut", -by_cause[cause]["n"]))
    return [Advice(cause=cause, text=texts[cause]) for cause in causes]


def _format_perception_advice(summary: DiagnosisSummary) -> str:
    sentences = ["The model fails a visual step even when it is asked alone, so more reasoning is unlikely to help."]
    weak_relations = _list_weak_relations(summary)
    if weak_relations:
        sentences.append(f"Steps are significantly less accurate for: {', '.join(weak_relations)}.")
    crop_share = summary["crop_fixes"]["share"]
    if crop_share is not None:
        sentences.append(f"A crop fixes {crop_share:.0f}% of the steps that were asked on one.")
    if crop_share is None or crop_share >= _CROP_SHARE_THRESHOLD:
        sentences.append("Try a higher vlm.image_size, or --program decompose, which crops.")
    if crop_share is None or crop_share < 100 - _CROP_SHARE_THRESHOLD:
        sentences.append("For what a closer look does not fix, use a stronger model, or hopscope train answerer.")
    return " ".join(sentences)


def _list_weak_relations(summary: DiagnosisSummary) -> list[str]:
    """Return the relations whose interval is below the accuracy of all steps, from the one with the most failures."""
    correct_count = sum(estimate["correct"] for estimate in summary["steps_by_hop"].values())
    failure_counts = {
        relation: estimate["n"] - estimate["correct"]
        for relation, estimate in summary["steps_by_relation"].items()
        if estimate["interval"] and estimate["interval"][1] < 100 * correct_count / summary["steps_asked"]
    }
    return sorted(failure_counts, key=lambda relation: -failure_counts[relation])[:_MAX_NAMED_RELATIONS]
