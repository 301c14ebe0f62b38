"""Collect the choices of a multiple-choice record: from one cell, or from columns such as A, B, C or option_1."""

import json
import re
from collections.abc import Mapping
from itertools import count, takewhile
from string import ascii_lowercase, ascii_uppercase
from typing import Any

from hopscope.data.cells import is_missing, parse_list, parse_object, parse_text
from hopscope.tasks.column_roles import ColumnResolver

# Replaces an empty choice before the last one, so that the later choices keep their letters.
EMPTY_CHOICE = "(empty)"

_LETTER_PREFIXES = ("", "option_", "choice_")
_NUMBER_PREFIXES = ("option_", "option", "choice_", "choice")
_LETTERED_LINE = re.compile(r"\s*\(?([A-Z])[.):]\s+(\S.*)")
_NO_CHOICES = ("none", "null", "n/a", "-")


class ChoiceColumnReader:
    """Reads the choices of one table.

    Attributes:
        has_lettered_choices: Whether the table labels its choices with letters. A gold answer "A" then means the
            first choice, even if another choice has the text "A".
    """

    def __init__(self, resolver: ColumnResolver) -> None:
        self.has_lettered_choices = False
        self._resolver = resolver
        self._columns_cache: dict[tuple[str, ...], list[str]] = {}

    def extract_choices(self, record: Mapping[str, Any], remaining: dict[str, Any]) -> tuple[str, ...]:
        """Read the choices of a record.

        Args:
            record: The whole record.
            remaining: The columns that have no role yet. The choice columns are removed from it.

        Returns:
            The choices in order, without absent ones at the end. An open question has none.

        Raises:
            ValueError: If the choices cell holds text that is not a list.
        """
        columns = self._resolver.list_candidates("choices", record)
        if len(columns) > 1 and "choices" in self._resolver.overrides:
            items = [record[column] for column in columns]
        elif columns and record[columns[0]] is not None:
            columns = columns[:1]
            items = self._parse_cell(record[columns[0]])
        else:
            separate_columns = self._find_separate_columns(record)
            items = [record[column] for column in separate_columns]
            columns = [*columns[:1], *separate_columns]
        if not columns:
            return ()
        self._resolver.mark_used("choices", columns)
        for column in columns:
            remaining.pop(column, None)
        while items and is_missing(items[-1]):
            items.pop()
        return tuple(_format_choice(item) for item in items)

    def _parse_cell(self, cell: Any) -> list[Any]:
        cell = parse_object(cell)
        if isinstance(cell, dict):
            return self._parse_mapping(cell)
        items = parse_list(cell)
        if isinstance(cell, str) and items == [cell]:
            return self._parse_lettered_lines(cell)
        if len(items) == 1 and isinstance(items[0], list | tuple):  # a list that was wrapped twice
            return list(items[0])
        return items

    def _parse_mapping(self, cell: Mapping[Any, Any]) -> list[Any]:
        if isinstance(cell.get("text"), list):  # parallel lists of labels and texts
            return list(cell["text"])
        labels = sorted(cell, key=lambda label: (len(str(label)), str(label)))
        self.has_lettered_choices |= all(str(label).isalpha() for label in labels) and bool(labels)
        return [cell[label] for label in labels]

    def _parse_lettered_lines(self, text: str) -> list[Any]:
        if is_missing(text) or text.strip().lower() in _NO_CHOICES:
            return []
        matches = [_LETTERED_LINE.fullmatch(line) for line in text.strip().splitlines()]
        letters = "".join(match[1] if match else "?" for match in matches)
        if len(letters) < 2 or not ascii_uppercase.startswith(letters):
            raise ValueError(
                f'write its choices as a list, such as ["red", "blue"], or in columns A, B, C; got {text!r:.60}'
            )
        self.has_lettered_choices = True
        return [match[2] for match in matches if match]

    def _find_separate_columns(self, record: Mapping[str, Any]) -> list[str]:
        layout = tuple(record)
        if layout not in self._columns_cache:
            columns = self._resolver.index_columns(record)
            lettered = [_list_consecutive(columns, prefix, ascii_lowercase) for prefix in _LETTER_PREFIXES]
            numbered = [
                _list_consecutive(columns, prefix, count(start)) for prefix in _NUMBER_PREFIXES for start in (0, 1)
            ]
            self.has_lettered_choices |= any(len(run) > 1 for run in lettered)
            self._columns_cache[layout] = next((run for run in lettered + numbered if len(run) > 1), [])
        return self._columns_cache[layout]


def _list_consecutive(columns: Mapping[str, str], prefix: str, labels: Any) -> list[str]:
    """List the columns `prefix + label`, up to the first label that has none."""
    names = takewhile(columns.__contains__, (f"{prefix}{label}" for label in labels))
    return [columns[name] for name in names]


def _format_choice(item: Any) -> str:
    if isinstance(item, dict):
        item = item.get("text", item.get("value", item))
    if isinstance(item, dict | list | tuple):
        return json.dumps(item, ensure_ascii=False, default=str)
    return EMPTY_CHOICE if is_missing(item) else parse_text(item)
