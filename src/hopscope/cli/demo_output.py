"""Print the result of the demo command."""

from hopscope.cli.comparison_output import print_changed_questions, print_diff, print_paired_change
from hopscope.cli.diagnosis_output import build_cause_table, print_advice
from hopscope.cli.output import JsonObject, print_output

_MAX_LISTED_QUESTIONS = 3


def print_demo(result: JsonObject) -> None:
    """Print the edit, its verdict, the causes of the remaining wrong answers, and the image credits."""
    from hopscope.core.diagnosis import get_failed_probe

    comparison = result["comparison"]
    print_output(f"\n1. The edit, on {comparison['n']} questions about {len(result['credits'])} photographs", "cyan")
    print_diff(comparison["diff"])
    print_output("\n2. Does it help?", "cyan")
    print_paired_change(comparison)
    print_changed_questions(comparison, _MAX_LISTED_QUESTIONS)
    print_output("\n3. Why are the other answers still wrong? Each step was asked alone, as an oracle.", "cyan")
    print_output(build_cause_table(result["summary"]))
    failed_rows = [row for row in result["predictions"] if row.get("failed_hop") and not row["score"]]
    # Each cause is shown by its question with the most hops.
    rows_by_cause = {row["cause"]: row for row in sorted(failed_rows, key=lambda row: row["hops"])}
    for cause, row in rows_by_cause.items():
        probe = get_failed_probe(row["diagnosis"], row["failed_hop"])
        if probe:
            print_output(f"{cause.capitalize()}: {row['question']}")
            step = f"{probe['question']} It answers {probe['answer']!r}, not {probe['gold']!r}."
            print_output(f"  Step {probe['hop']} fails: {step}", "dim")
    print_advice(result["summary"]["diagnosis"])
    print_output(f"\nPhotographs, from scikit-image: {'; '.join(result['credits'].values())}.", "dim")
    print_output(
        f"Open {result['report']} to browse the results. To try your own edit, run: hopscope workbench", "bold"
    )
