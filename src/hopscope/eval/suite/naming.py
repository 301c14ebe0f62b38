"""Name the runs of a suite or a sweep, and their directories."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from hopscope.errors import InputError


class RunKey(NamedTuple):
    """The names of a run's data set, back end and program."""

    data: str
    backend: str
    program: str

    def __str__(self) -> str:
        return "/".join(self)


def get_program_label(program: object) -> str:
    """Return the name of a program for which the user gave none."""
    return Path(program).name.removesuffix(".json") if isinstance(program, str | Path) else type(program).__name__


def format_directory_name(label: str) -> str:
    """Return `label` as one path component."""
    return re.sub(r"[^\w.-]+", "-", label).strip(".-") or "unnamed"


def build_directory_names(labels: Iterable[str]) -> list[str]:
    """Return a directory name for each label, raising `InputError` if there is none or two are the same."""
    names = list(map(format_directory_name, labels))
    if not names or len({name.lower() for name in names}) < len(names):
        raise InputError(f"expected one or more entries with different names, got: {', '.join(names) or 'none'}")
    return names
