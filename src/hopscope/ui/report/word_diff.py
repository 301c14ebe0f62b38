"""Convert the `-` and `+` lines of a program diff into word-level differences for the pages."""

import re
from collections.abc import Iterable
from difflib import SequenceMatcher

from hopscope.ui.records import DiffEntry, DiffSegment

_TOKEN = re.compile(r"\w+|\s+|.")


def build_diff_view(lines: Iterable[str]) -> list[DiffEntry]:
    """Pair each added line with the first unpaired removed line of its label, and diff their words.

    Args:
        lines: Lines of the form `- label: value` or `+ label: value`. Any other line becomes a label alone.

    Returns:
        One entry for each pair, and for each line without a counterpart.
    """
    entries: list[DiffEntry] = []
    unpaired_entries: dict[str, list[DiffEntry]] = {}
    for line in lines:
        label, _, value = line[2:].partition(": ")
        if line.startswith("- "):
            entries.append(DiffEntry(label=label, segments=[("removed", value)]))
            unpaired_entries.setdefault(label, []).append(entries[-1])
        elif not line.startswith("+ "):
            entries.append(DiffEntry(label=line, segments=[]))
        elif unpaired_entries.get(label):
            entry = unpaired_entries[label].pop(0)
            ((_, removed_value),) = entry["segments"]
            entry["segments"] = _diff_words(removed_value, value)
        else:
            entries.append(DiffEntry(label=label, segments=[("added", value)]))
    return entries


def _diff_words(before: str, after: str) -> list[DiffSegment]:
    before_tokens = _TOKEN.findall(before)
    after_tokens = _TOKEN.findall(after)
    matcher = SequenceMatcher(str.isspace, before_tokens, after_tokens)
    segments: list[DiffSegment] = []
    for operation, before_start, before_end, after_start, after_end in matcher.get_opcodes():
        removed_text = "".join(before_tokens[before_start:before_end])
        added_text = "".join(after_tokens[after_start:after_end])
        if operation == "equal":
            segments.append(("equal", added_text))
        else:
            segments += [("removed", removed_text), ("added", added_text)]
    return [(operation, text) for operation, text in segments if text]
