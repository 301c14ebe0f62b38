"""Parse a suite file, resolve its relative paths, and give each error its line and key."""

import os
import tomllib
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from hopscope.data.files import read_text
from hopscope.errors import InputError
from hopscope.eval.suite.schema import SuiteSettings
from hopscope.user_code import is_file_reference

KeyPath = Sequence[str | int]
_MAX_CHARACTERS = 100_000


class SuiteFile:
    """A parsed suite file.

    Attributes:
        path: The file.
        settings: Its content, with paths as they were written.

    Raises:
        InputError: If the file is unreadable, or does not match the schema.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        text = read_text(path)
        if len(text) > _MAX_CHARACTERS:
            raise InputError(f"{path}: has {len(text):,} characters, but a suite file may have {_MAX_CHARACTERS:,}")
        self._lines = text.split("\n")
        try:
            values = tomllib.loads(text)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path}: is not valid TOML: {error}") from None
        with self.locate_errors():
            self.settings = SuiteSettings.model_validate(values)

    @contextmanager
    def locate_errors(self, *key_path: str | int) -> Iterator[None]:
        """Prefix an input error of the `with` block with the file, and the line and name of the key at `key_path`."""
        try:
            yield
        except InputError as error:
            raise InputError(f"{self._format_location(key_path)}: {error}") from None
        except ValidationError as error:
            problem = error.errors()[0]
            message = problem["msg"].removeprefix("Value error, ")
            # An unknown key is reported on its table.
            table = problem["input"] if isinstance(problem["input"], dict) else {}
            unknown_keys = [key for key in table if message.startswith(f"unknown setting {key!r}")]
            location = self._format_location([*key_path, *problem["loc"], *unknown_keys])
            raise InputError(f"{location}: {message}") from None

    def resolve_path(self, path: str) -> str:
        """Return `path`, relative to the suite file's directory, as an absolute path, with `$NAME` and `~` expanded."""
        return str(self.path.absolute().parent / Path(os.path.expandvars(path)).expanduser())

    def resolve_reference(self, reference: str) -> str:
        """Resolve the path in `file.py:object` or `saved.json`, and return a built-in name unchanged."""
        is_path = is_file_reference(reference) or reference.lower().endswith(".json")
        return self.resolve_path(reference) if is_path else reference

    def resolve_source(self, source: str) -> str:
        """Resolve a path that could also name a preset, or a model or data set on the hub.

        A name that matches something in the working directory is resolved too, so that it is not read from there.
        """
        name = source.partition(":")[0]  # without a split
        is_path = Path(self.resolve_path(name)).exists() or Path(name).exists()
        return self.resolve_path(source) if is_path else source

    def _format_location(self, key_path: KeyPath) -> str:
        key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key_path).removeprefix(".")
        # The statement that defines a key starts on the first line that has to be parsed for the key to exist.
        depth = self._count_defined_keys(key_path, len(self._lines))
        if not depth:
            return f"{self.path}, {key}"
        line_counts = range(len(self._lines) + 1)
        line = bisect_left(line_counts, depth, key=lambda line_count: self._count_defined_keys(key_path, line_count))
        return f"{self.path}, line {line}, {key}"

    def _count_defined_keys(self, key_path: KeyPath, line_count: int) -> int:
        """Count the leading keys of `key_path` that the statements which start in the first lines define."""
        value: Any = {}
        for end in range(line_count, len(self._lines) + 1):
            with suppress(ValueError):  # the last statement goes on
                value = tomllib.loads("\n".join(self._lines[:end]) + "\n")
                break
        for depth, key in enumerate(key_path):
            keys = range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ()
            if key not in keys:
                return depth
            value = value[key]
        return len(key_path)
