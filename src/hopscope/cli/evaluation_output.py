"""Print the results of the evaluation commands: accuracy tables, analyses, predictions, groundings and checks."""

import json
from collections.abc import Sequence

from rich.table import Column, Table

from hopscope.cli.output import JsonObject, build_numeric_columns, escape_control_characters, print_output, print_usage

_MAX_ANSWER_PREVIEW_LENGTH = 80
# The counts in a summary that are printed when they are not 0.
_COUNT_LABELS = {
    "no_choice": "Responses that match no choice (counted as wrong)",
    "ambiguous": "Ambiguous responses, with several answers (counted as wrong)",
    "errors": "Failed or missing (counted as wrong)",
    "not_scored": "Not scored (no gold answer, or excluded by the official scorer)",
    "without_hops": "Without a hop count (see analyze and --analysis)",
    "truncated": "Truncated at the token limit",
    "unfinished": "Not yet run (excluded)",
    "unmatched": "Predictions that match no question",
}


def print_summary(summary: JsonObject) -> None:
    """Print the summary of `eval` or `score`: accuracy by group, further metrics, counts and usage."""
    print_output(_build_summary_table(summary))
    if summary["metrics"]:
        print_output(", ".join(f"{name} {value:.2f}" for name, value in summary["metrics"].items()))
    if "repeats" in summary:
        _print_repeats(summary["repeats"])
    if summary.get("extracted_accuracy") is not None:
        print_output(
            f"Accuracy with hopscope's answer extractor instead of the official parser: "
            f"{summary['extracted_accuracy']:.2f}"
        )
    if summary.get("wrong_examples"):
        print_output("The score is near zero. If these answers are correct, use another --metric:", "bold")
        for row in summary["wrong_examples"]:
            answer = row["answer"][:_MAX_ANSWER_PREVIEW_LENGTH]
            gold = row["gold"][:_MAX_ANSWER_PREVIEW_LENGTH]
            print_output(f"  {row['id']}: {answer!r} (gold: {gold!r})")
    for key, label in _COUNT_LABELS.items():
        if summary.get(key):
            print_output(f"{label}: {summary[key]}")
    print_usage(summary)


def print_analysis(summary: JsonObject) -> None:
    """Print the summary of `analyze`: the distribution of hop counts and types, and the agreement with gold paths."""
    print_output(_build_hop_distribution_table(summary))
    if summary.get("hop_accuracy"):
        print_output(_build_agreement_table(summary))
    scores = summary.get("metrics")
    if scores:
        print_output(
            f"Triplet F1 {scores['triplet_f1']:.2f} "
            f"(precision {scores['triplet_precision']:.2f}, recall {scores['triplet_recall']:.2f})"
        )
    if summary["used_gold_answer"]:
        print_output(f"The path source {summary['paths']} had access to the gold answers.")
    print_usage(summary)


def print_prediction(prediction: JsonObject) -> None:
    """Print the numbered steps of a prediction's reasoning path, and its answer."""
    path = prediction.get("path") or []
    steps = path if isinstance(path, list) else [path]
    for number, step in enumerate(steps, start=1):
        text = f"({', '.join(map(str, step))})" if isinstance(step, list) else step
        print_output(f"  {number}. {text}")
    print_output(f"Answer: {prediction.get('answer')}", "bold")


def print_tasks(tasks: Sequence[JsonObject]) -> None:
    """Print a table of the built-in tasks."""
    table = Table(Column("Task", no_wrap=True), "Description", Column("Metric", no_wrap=True), box=None, pad_edge=False)
    for task in tasks:
        table.add_row(task["name"], task["description"], task["metric"])
    print_output(table)


def print_groundings(groundings: Sequence[JsonObject]) -> None:
    """Print a table with the score and boxes of each phrase."""
    table = Table("Phrase", "Found", *build_numeric_columns(["Score"]), "Boxes (left, top, right, bottom)")
    for grounding in groundings:
        box_lines = [", ".join(f"{coordinate:.2f}" for coordinate in box) for box in grounding["boxes"]]
        table.add_row(
            escape_control_characters(grounding["phrase"]),
            "yes" if grounding["found"] else "no",
            f"{grounding['score']:.3f}",
            "\n".join(box_lines),
        )
    print_output(table)


def print_checks(result: JsonObject) -> None:
    """Print the resolved config as TOML, and the result of each back-end check as a TOML comment."""
    # The built-in print is used because rich would wrap long lines, which makes the TOML invalid.
    print(f"guide = {json.dumps(result['config']['guide'])}\n")
    for section, settings in result["config"].items():
        if isinstance(settings, dict):
            lines = [f"{key} = {json.dumps(value)}" for key, value in settings.items() if value is not None]
            print(f"[{section}]", *lines, "", sep="\n")
    for check in result["checks"]:
        status = f"answers in {check['seconds']:.1f} s" if check["ok"] else "FAILED"
        detail = " ".join(check["detail"].split())
        print(escape_control_characters(f"# {check['role']}: {status}: {detail}"))


def _print_repeats(repeats: JsonObject) -> None:
    accuracies = repeats["accuracies"]
    print_output(
        f"Mean of {len(accuracies)} repeats: {', '.join(f'{accuracy:.2f}' for accuracy in accuracies)} "
        f"(standard deviation {repeats['standard_deviation']:.2f})"
    )
    print_output(f"Majority vote {repeats['majority_accuracy']:.2f}, pass@{len(accuracies)} {repeats['pass_at_k']:.2f}")


def _build_summary_table(summary: JsonObject) -> Table:
    metric_name = summary["metric"].split()[0]
    table = _build_accuracy_table(f"Accuracy ({metric_name})")
    groups = {"All": summary}
    for name, group in [*summary["by_kind"].items(), *summary["by_type"].items()]:
        groups[name.capitalize()] = group
    for name, group in groups.items():
        _add_rows_by_hops(table, name, group)
        table.add_section()
    for column, groups_by_value in summary["by"].items():
        for value, group in groups_by_value.items():
            _add_accuracy_row(table, f"{column}: {value}", group)
        table.add_section()
    for step_count, group in summary["by_steps"].items():
        _add_accuracy_row(table, f"GQA steps: {step_count}", group)
    if "vqa" in summary:
        _add_accuracy_row(table, "All, by VQA's leave-one-out score", summary["vqa"])
    return table


def _build_hop_distribution_table(summary: JsonObject) -> Table:
    type_names = list(summary["types"])
    table = Table("Hops", *build_numeric_columns(["n", "Share", *map(str.capitalize, type_names)]))
    total = {"n": summary["n"] - summary["errors"], "share": 100 if summary["hops"] else 0}
    for label, group in (summary["hops"] | {"All": total}).items():
        types = summary["types_by_hops"].get(label, summary["types"])
        shares = [group["share"], *(types[name]["share"] if name in types else 0 for name in type_names)]
        table.add_row(label, str(group["n"]), *(f"{share:.2f}%" for share in shares))
    return table


def _build_agreement_table(summary: JsonObject) -> Table:
    table = _build_accuracy_table("Agreement with gold")
    _add_rows_by_hops(table, "Hop accuracy", summary["hop_accuracy"])
    for key, label in (("strict_match", "Strict match"), ("partial_match", "Partial match")):
        if summary.get(key):
            _add_accuracy_row(table, label, summary[key])
            _add_accuracy_row(table, "  without 0-hop", summary[key]["without_0_hop"])
    return table


def _build_accuracy_table(accuracy_header: str) -> Table:
    return Table("Questions", *build_numeric_columns(["n", accuracy_header, "95% interval", "Errors"]))


def _add_rows_by_hops(table: Table, label: str, group: JsonObject) -> None:
    _add_accuracy_row(table, label, group)
    for hop_count, subgroup in group["by_hops"].items():
        _add_accuracy_row(table, f"  {hop_count}-hop", subgroup)


def _add_accuracy_row(table: Table, label: str, group: JsonObject) -> None:
    accuracy = ""
    interval = ""
    if group["n"]:
        lower_bound, upper_bound = group["interval"]
        accuracy = f"{group['accuracy']:.2f}"
        interval = f"{lower_bound:.1f} to {upper_bound:.1f}"
    table.add_row(escape_control_characters(label), str(group["n"]), accuracy, interval, str(group["errors"]))
