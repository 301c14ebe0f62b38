"""Parse the gold reasoning labels of a user's record: its `path` of triplets, `hops` and `caption` columns."""

import re
from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from hopscope.core.paths import Triplet
from hopscope.data.cells import is_blank, parse_list
from hopscope.data.files import InputRecord
from hopscope.tasks.column_roles import ColumnResolver

_FIELD_BY_COLUMN = {"path": "path", "triplets": "path", "hops": "hops", "caption": "caption"}
_REASONING_PATH_START = re.compile(r"\s*(?:[\[(]|none\s*$)", re.IGNORECASE)
_PARENTHESIZED_TRIPLETS = re.compile(r"(?:[\s,;]*\([^()]*\))+\s*")


class PathLabels(InputRecord, str_strip_whitespace=True):
    """The gold labels of one record. `hops` is the length of `path` if there is one."""

    hops: int | None = Field(None, ge=0)
    caption: str | None = None
    path: tuple[Triplet, ...] | None = None

    @field_validator("path", mode="before")
    @classmethod
    def _parse_path_cell(cls, cell: Any) -> Any:
        """Accept a list, or the CSV forms `(man, holding, kite) (kite, in, sky)` and `none`."""
        if isinstance(cell, str) and _PARENTHESIZED_TRIPLETS.fullmatch(cell):
            return [triplet.split(",") for triplet in re.findall(r"\(([^()]*)\)", cell)]
        if isinstance(cell, str) and cell.strip().lower() == "none":
            return []
        triplets = parse_list(cell)
        if any(isinstance(triplet, str) for triplet in triplets):
            raise ValueError("write it as [[subject, relation, object], ...] or as (subject, relation, object) ...")
        return [triplet if isinstance(triplet, dict) else parse_list(triplet) for triplet in triplets]

    @model_validator(mode="after")
    def _count_hops(self) -> Self:
        if self.path is None:
            return self
        if self.hops not in (None, len(self.path)):
            raise ValueError(f"hops is {self.hops}, but its path has {len(self.path)} triplets")
        self.hops = len(self.path)
        return self


_NO_LABELS = PathLabels(hops=None)


def pop_path_labels(remaining: dict[str, Any], resolver: ColumnResolver) -> PathLabels:
    """Remove the label columns from a record, and parse them.

    Args:
        remaining: The columns that have no role yet. Modified in place. A caption beside a question stays in it,
            because in many tables it describes the image.
        resolver: Records which columns were used.

    Returns:
        The labels, which are None where the record has none.
    """
    columns = resolver.index_columns(remaining)
    values = {}
    for name, field in _FIELD_BY_COLUMN.items():
        if name not in columns:
            continue
        column = columns[name]
        value = remaining[column]
        if name == "path" and _is_file_path(value):
            continue
        if not is_blank(value) and (name != "caption" or isinstance(value, str)):
            values[field] = value
        if name != "caption" or "question" not in resolver.used_columns:
            resolver.mark_used(field, [column])
            del remaining[column]
    return PathLabels(**values) if values else _NO_LABELS


def _is_file_path(value: Any) -> bool:
    return isinstance(value, str) and not is_blank(value) and not _REASONING_PATH_START.match(value)
