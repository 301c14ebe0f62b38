"""The `Dataset` record: the samples of one question file, with the task that read them."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hopscope.core.sample import Sample
from hopscope.tasks.task import Task


@dataclass(frozen=True)
class Dataset:
    """The result of `read_questions`.

    Attributes:
        file: The source of the questions.
        task: The task that parsed the rows, and that extracts and scores their answers.
        sha256: The digest of the source.
        examples: The samples, in the source's order.
        metric: The task's default metric: a name or a function.
        multiple_choice: Whether any sample has choices.
        has_ids: False if the samples' ids are only their row numbers.
        named_columns: The user's `--column` overrides, by role.
    """

    file: Path
    task: Task
    sha256: str
    examples: list[Sample]
    metric: Any
    multiple_choice: bool
    has_ids: bool
    named_columns: Mapping[str, str | list[str]]

    @property
    def format(self) -> str:
        """The task's name."""
        return self.task.name

    def get_metadata_columns(self) -> list[str]:
        """Return the names of the samples' metadata columns, in order of first occurrence."""
        layouts = dict.fromkeys(tuple(sample.metadata) for sample in self.examples)
        return list(dict.fromkeys(name for layout in layouts for name in layout))
