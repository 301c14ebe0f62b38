"""Print the results of generate, expand and score-generator: yield, rejection reasons and text metrics."""

from rich.table import Table

from hopscope.cli.output import JsonObject, build_numeric_columns, print_output, print_usage

_TEXT_METRIC_HEADERS = {
    "bleu_1": "BLEU-1",
    "bleu_2": "BLEU-2",
    "bleu_3": "BLEU-3",
    "bleu_4": "BLEU-4",
    "rouge_l": "ROUGE-L",
    "meteor": "METEOR",
    "cider": "CIDEr",
}


def print_generation(summary: JsonObject) -> None:
    """Print the summary of `generate`."""
    hops = summary["hops"]
    _print_yield(summary, f"chains of {hops[0]} to {hops[-1]} hops" if isinstance(hops, list) else f"{hops}-hop chains")
    print_output(f"Shortcut-free: {summary['shortcut_free']}. Distinct answers: {summary['answers']}.")
    if summary["endings"]:
        target_counts = ", ".join(f"{target} {count}" for target, count in summary["endings"].items())
        print_output(f"Question targets: {target_counts}")
    if summary["scene_graphs"] != "given":
        origin = summary["scene_graphs"]
        print_output(f"The models {origin} the scene graphs, so errors in them carry over to the answers.", "bold")
    if summary["unchecked"]:
        print_output(f"The questions are unchecked: {summary['unchecked']}.", "bold")
    _print_rejections(summary)


def print_expansion(summary: JsonObject) -> None:
    """Print the summary of `expand`."""
    _print_yield(summary, f"questions with a retrievable entity, of {summary['n']}")
    for hop_count, group in summary["by_hops"].items():
        print_output(f"  {hop_count}-hop: {group['written']} of {group['tried']} ({group['yield']:.1f}%)")
    if summary["hop_increase"]:
        print_output("Rewrites with more hops than their original, by KtPrompt:")
    for name, increase in summary["hop_increase"].items():
        label = "All" if name == "all" else f"{name}-hop"
        print_output(f"  {label}: {increase['increased']} of {increase['n']} ({increase['percent']:.1f}%)")
    if not summary["checked_against_pictures"]:
        print_output("The questions were not verified against their images; pass --images to do so.", "bold")
    _print_rejections(summary)


def print_text_scores(result: JsonObject) -> None:
    """Print the metrics of `score-generator` by hop count."""
    table = Table("Hops", *build_numeric_columns(["n", *_TEXT_METRIC_HEADERS.values()]), box=None)
    for hop_count, scores in result["by_hops"].items():
        table.add_row(hop_count, str(scores["n"]), *(f"{scores[metric]:.2f}" for metric in _TEXT_METRIC_HEADERS))
    print_output(table)
    if result["errors"]:
        print_output(f"Failed (scored as empty): {result['errors']}")
    if result["on_training_images"]:
        overlap_count = result["on_training_images"]
        print_output(f"The generator was trained on the images of {overlap_count} of these questions.", "bold")


def _print_yield(summary: JsonObject, source_description: str) -> None:
    percentage = f" ({summary['yield']:.1f}%)" if summary["tried"] else ""
    print_output(
        f"Wrote {summary['written']} questions to {summary['out']}{percentage}, "
        f"from {summary['tried']} {source_description}.",
        "bold",
    )


def _print_rejections(summary: JsonObject) -> None:
    print_output(f"Passed after a retry: {summary['retried']}")
    for reason, count in summary["rejected"].items():
        print_output(f"Rejected because {reason}: {count}")
    for reason, count in summary["skipped"].items():
        details = summary["skipped_details"].get(reason)
        example = f", such as {details[0]}" if details else ""
        print_output(f"Skipped because {reason}: {count}{example}")
    print_usage(summary)
