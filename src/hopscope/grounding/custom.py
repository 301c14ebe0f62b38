"""Load a user's own grounder from `grounder = "file.py:object"`, and validate its results."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import dspy

from hopscope.errors import InputError, format_error
from hopscope.grounding.protocol import Grounding
from hopscope.user_code import find_imported_files, resolve_object


class CustomGrounder:
    """Wraps a user-defined grounder.

    Args:
        reference: `file.py:object`, where the object has a `ground` method, or is such a class without required
            arguments.

    Attributes:
        labels: The wrapped grounder's class names, if it has a `labels` attribute.

    Raises:
        InputError: If the object cannot be loaded or instantiated, or has no `ground` method.
    """

    def __init__(self, reference: str) -> None:
        grounder = resolve_object(reference, "grounder", built_ins={})
        if not callable(getattr(grounder, "ground", None)):
            raise InputError(f"{reference}: is not a grounder: it has no method ground(image, phrases)")
        if isinstance(grounder, type):
            try:
                grounder = grounder()
            except Exception as error:
                raise InputError(f"{reference}: failed to instantiate: {format_error(error)}") from error
        self._reference = reference
        self._grounder = grounder
        self.labels = list(getattr(grounder, "labels", []))

    def ground(self, image: dspy.Image, phrases: Sequence[str]) -> list[Grounding]:
        """Look for `phrases` in `image`. See `Grounder.ground`.

        Raises:
            InputError: If the wrapped grounder does not return one `Grounding` for each phrase, in order.
        """
        results = self._grounder.ground(image, phrases)
        is_valid_type = isinstance(results, list | tuple) and all(isinstance(result, Grounding) for result in results)
        if not is_valid_type or [result.phrase for result in results] != list(phrases):
            raise InputError(
                f"{self._reference}: ground() must return one hopscope.Grounding for each of {list(phrases)!r:.100}, "
                f"in order, but returned {results!r:.200}"
            )
        return list(results)

    def get_identity(self) -> dict[str, Any]:
        """Describe the grounder for `run.json`, so that a run is not resumed after its code has changed.

        Returns:
            The reference without its directory, and the name and SHA-256 of each user file that it imports.
        """
        path, _, object_name = self._reference.rpartition(":")
        file = Path(path).absolute()
        digests = [
            [imported.name, hashlib.sha256(imported.read_bytes()).hexdigest()] for imported in find_imported_files(file)
        ]
        return {"kind": f"{file.name}:{object_name}", "code": sorted(digests)}
