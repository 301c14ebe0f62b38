"""Resolve which column of a table has each role: id, image, question, hint, answer, choices or prediction."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from hopscope.data.cells import is_blank, normalize_column_name, parse_id, parse_list
from hopscope.data.column_names import FALLBACK_COLUMN_NAMES, ROLE_COLUMN_NAMES
from hopscope.errors import InputError, format_unknown_name

ColumnOverrides = Mapping[str, str | Sequence[str]] | Iterable[str] | None
ColumnsByRole = dict[str, str | list[str]]

# A wrong guess for these roles changes a score unnoticed, so conflicting candidates are an error.
_STRICT_ROLES = ("id", "answer", "prediction")
_REPEATABLE_ROLES = ("image", "choices")
_MAX_LISTED_COLUMNS = 30
_MAX_LISTED_NAME_LENGTH = 40


def parse_column_overrides(overrides: ColumnOverrides) -> ColumnsByRole:
    """Parse the `--column` options.

    Args:
        overrides: A mapping from roles to columns, or strings such as `answer=label`. A column may be a field path,
            such as `meta.labels[0]`.

    Returns:
        The normalized column name by role, or a list of names for `image` or `choices` if it was given several times.

    Raises:
        InputError: If a role is unknown, has no column, or is repeated although it takes one column.
    """
    if isinstance(overrides, Mapping):
        pairs = [(role, name) for role, names in overrides.items() for name in _to_list(names)]
    else:
        pairs = [option.partition("=")[::2] for option in _to_list(overrides or ())]
    names_by_role: dict[str, list[str]] = {}
    for written_role, name in pairs:
        role = written_role.strip().lower()
        if role not in ROLE_COLUMN_NAMES:
            raise InputError(f"--column takes ROLE=NAME; {format_unknown_name('role', role, ROLE_COLUMN_NAMES)}")
        if not name.strip():
            raise InputError(f"--column takes ROLE=NAME, but the role {role} has no NAME")
        # Normalization would replace the sign of a negative index in a field path.
        name = name.strip() if "[-" in name else normalize_column_name(name)
        names = names_by_role.setdefault(role, [])
        if name not in names:
            names.append(name)
        if len(names) > 1 and role not in _REPEATABLE_ROLES:
            raise InputError(f"--column {role} takes one column, got {' and '.join(names)}")
    return {role: names if len(names) > 1 else names[0] for role, names in names_by_role.items()}


def list_override_columns(overrides: Mapping[str, str | list[str]]) -> list[str]:
    """Return every column name in the result of `parse_column_overrides`."""
    return [name for names in overrides.values() for name in _to_list(names)]


class ColumnResolver:
    """Finds the column for a role in each record of one table.

    Attributes:
        overrides: The columns that the user or the task named, by role. No other role takes these columns.
        used_columns: The columns chosen so far, by role, as the table spells them.
        seen_columns: Every column seen so far, in order, as the keys of a dict.
    """

    def __init__(self, overrides: Mapping[str, str | list[str]]) -> None:
        self.overrides = dict(overrides)
        self.used_columns: dict[str, list[str]] = {}
        self.seen_columns: dict[str, None] = {}
        self._reserved_names = {normalize_column_name(name) for name in list_override_columns(overrides)}
        self._names_cache: dict[tuple[str, ...], dict[str, str]] = {}
        self._candidates_cache: dict[tuple[str, tuple[str, ...]], list[str]] = {}

    def index_columns(self, record: Mapping[str, Any]) -> dict[str, str]:
        """Map the normalized name of each column of `record` to its original name.

        Raises:
            ValueError: If two columns have the same normalized name.
        """
        columns = tuple(record)
        if columns not in self._names_cache:
            names: dict[str, str] = {}
            for column in columns:
                name = normalize_column_name(column)
                if name in names:
                    raise ValueError(f"{name} is given twice")
                names[name] = column
            self._names_cache[columns] = names
            self.seen_columns |= dict.fromkeys(columns)
        return self._names_cache[columns]

    def list_candidates(self, role: str, record: Mapping[str, Any]) -> list[str]:
        """Return the columns of `record` that could have `role`, in order of preference."""
        cache_key = (role, tuple(record))
        if cache_key not in self._candidates_cache:
            columns = self.index_columns(record)
            if role in self.overrides:
                names = [normalize_column_name(name) for name in _to_list(self.overrides[role])]
            else:
                available = columns.keys() - self._reserved_names
                names = [name for name in ROLE_COLUMN_NAMES[role] if name in available]
                names = names or list(FALLBACK_COLUMN_NAMES.get(role, ()))
                names = [name for name in names if name in available]
            self._candidates_cache[cache_key] = [columns[name] for name in names if name in columns]
        return self._candidates_cache[cache_key]

    def find_column(self, role: str, record: Mapping[str, Any]) -> str | None:
        """Return the column of `record` that has `role`, or None. See `select_column` for conflicts."""
        return self.select_column(role, self.list_candidates(role, record), record)

    def select_column(self, role: str, candidates: Sequence[str], record: Mapping[str, Any]) -> str | None:
        """Select the first candidate, and record it as used.

        Args:
            role: The role to fill.
            candidates: Columns of `record`, in order of preference.
            record: The row whose values are compared.

        Returns:
            The column, or None if there is no candidate.

        Raises:
            ValueError: If candidates for the id, answer or prediction have different values.
        """
        if not candidates:
            return None
        if role in _STRICT_ROLES and len(candidates) > 1:
            values = {_to_comparable(record[column]) for column in candidates}
            if len(values) > 1:
                raise ValueError(
                    f"{' and '.join(candidates)} could each be the {role}; "
                    f"say which with --column {role}={candidates[0]}"
                )
        self.mark_used(role, candidates[:1])
        return candidates[0]

    def mark_used(self, role: str, columns: Iterable[str]) -> None:
        """Record that `columns` have `role`."""
        for column in columns:
            used = self.used_columns.setdefault(role, [])
            if column not in used:
                used.append(column)

    def is_used(self, column: str) -> bool:
        """Return whether `column` has been given any role."""
        return any(column in columns for columns in self.used_columns.values())

    def build_missing_error(self, role: str, columns: Iterable[str]) -> ValueError:
        """Build the error for a table with these `columns`, none of which has `role`."""
        listing = format_column_names(columns)
        if role in self.overrides:
            expected = ", ".join(_to_list(self.overrides[role]))
            return ValueError(f"has no column {expected} for the {role}; its columns are {listing}")
        return ValueError(f"has no {role} among its columns {listing}; name it with --column {role}=NAME")

    def format_used_columns(self) -> str:
        """Format the roles for a log line, such as `id, question=Frage`."""
        parts = []
        for role, columns in self.used_columns.items():
            listing = ", ".join(columns)
            parts.append(role if listing.lower() == role else f"{role}={listing}")
        return ", ".join(parts)


def format_column_names(names: Iterable[str]) -> str:
    """Join column names for a message, truncating long names and long lists."""
    truncated = [name[:_MAX_LISTED_NAME_LENGTH] for name in names]
    suffix = ", ..." if len(truncated) > _MAX_LISTED_COLUMNS else ""
    return ", ".join(truncated[:_MAX_LISTED_COLUMNS]) + suffix


def _to_list(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _to_comparable(value: Any) -> tuple[str, ...]:
    items = [item for item in parse_list(value) if not is_blank(item)]
    return tuple(str(item) if isinstance(item, dict | list) else parse_id(item) for item in items)
