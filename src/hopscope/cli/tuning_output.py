"""Print the results of the optimize and prompts commands."""

from collections.abc import Sequence

from rich.table import Table

from hopscope.cli.comparison_output import print_changed_questions, print_diff, print_paired_change
from hopscope.cli.output import JsonObject, build_numeric_columns, escape_control_characters, print_output

_METRIC_LABELS = {"answer": "Accuracy", "path": "Triplet F1", "question": "Match with the reference question"}
_MAX_LISTED_QUESTIONS = 3


def print_optimization(result: JsonObject) -> None:
    """Print the changes that `optimize` selected, their measured scores and costs, and its conclusion."""
    from hopscope.backends.cost_meter import format_dollars

    splits = result["split"]
    validation_note = f", scored on {_format_split(splits['validation'])}" if splits["validation"]["n"] else ""
    print_output(
        f"Tuned on {_format_split(splits['train'])}{validation_note}, in {result['spent']} of {result['budget']} runs."
    )
    ending = f"was ended by --{result['ended_by']}" if result["ended_by"] else "finished within its limits"
    total = f" The total cost was {format_dollars(result['dollars'])}." if result["dollars"] else ""
    print_output(f"The search {ending}.{total}")
    for number, step in enumerate(result["steps"], start=1):
        _print_step(number, step)
    _print_measurements(result)
    if len(result["frontier"]) > 1:
        _print_frontier(result["frontier"])
    print_output(result["conclusion"], "bold")
    print_output(f"Saved to {result['out']}.")


def print_prompts(calls: Sequence[JsonObject]) -> None:
    """Print the prompt and the response of each model call."""
    for call in calls:
        print_output(f"--- {call['predictor'] or 'call'} ({call['model']})", "cyan")
        print(escape_control_characters(call["text"] or call["messages"]))  # rich would insert line breaks.
        print_output(f"--- response: {call['output']}\n", "dim")


def _print_step(number: int, step: JsonObject) -> None:
    description = step["change"][0].upper() + step["change"][1:]
    gain_note = "" if step["gain"] is None else f": {step['gain']:+.1f} points expected"
    print_output(f"{number}. {description}{gain_note}", "cyan")
    print_diff(step["diff"])


def _print_measurements(result: JsonObject) -> None:
    metric_label = _METRIC_LABELS.get(result["metric"], result["metric"])
    measured = result["held_out"]
    holdout_split = result["split"]["held_out"]
    header = f"{metric_label} on {measured['n']} questions of the search:"
    if holdout_split["n"]:
        header = f"{metric_label} on the holdout split ({_format_split(holdout_split)}):"
    if not result["steps"]:
        error_count = measured["errors"][0]
        error_note = f", with {error_count} errors" if error_count else ""
        print_output(f"{header} {measured['before']:.2f}{error_note}")
        return
    if holdout_split["n"]:
        print_output(header)
        print_paired_change(measured)
    else:
        scores = f"{measured['before']:.2f} before, {measured['after']:.2f} after"
        print_output(f"{header} {scores}. These questions selected the program, so that is optimistic.")
    if "fit" in result:
        _print_reranker_ablation(result["fit"], measured["difference"])
    for kind, score in result["nearest_label"].items():
        criterion = "image and text" if kind == "both" else kind
        print_output(f"Without the model, the answer of the nearest question by {criterion} scores {score:.2f}.")
    costs = result["cost"]
    print_output(f"Cost per question: {_format_cost(costs['before'])} before, {_format_cost(costs['after'])} after.")
    print_changed_questions(measured, _MAX_LISTED_QUESTIONS)


def _print_frontier(rows: Sequence[JsonObject]) -> None:
    columns = build_numeric_columns(["Tokens", "Expected score", "n"])
    table = Table(*columns, "The best candidates for their cost", box=None, pad_edge=False)
    for row in rows:
        label = escape_control_characters(row["change"]) + (" (saved)" if row["selected"] else "")
        table.add_row(f"{row['tokens']:.0f}", f"{row['accuracy']:.1f}", str(row["n"]), label)
    print_output(table)


def _print_reranker_ablation(ablation: JsonObject, total_gain: float) -> None:
    print_output(f"The answer reranker contributes {ablation['gain']:+.2f} of those {total_gain:+.2f} points.")
    if ablation["without_image"] is not None:
        print_output(f"With blank images, the tuned program scores {ablation['without_image']:.2f}.")


def _format_split(split: JsonObject) -> str:
    return f"{split['n']} questions on {len(split['images'])} images"


def _format_cost(cost: JsonObject) -> str:
    price = f", ${cost['dollars']:.5f}" if cost["dollars"] else ""
    return f"{cost['tokens']:.0f} tokens ({cost['calls']:.1f} calls{price})"
