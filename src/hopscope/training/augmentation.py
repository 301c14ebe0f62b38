"""Augment the triplets model's training data by substituting entity names.

A name is replaced consistently in the question, the answer and the reasoning path, so the model learns the structure of
a question instead of memorizing its nouns.
"""

import random
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from hopscope.core.paths import Triplet
from hopscope.heuristics.english.word_lists import PRONOUNS

_SUBSTITUTION_PROBABILITY = 0.5


class LabeledPath(NamedTuple):
    """A reasoning path with the inputs that it is extracted from: a question and its answer, or a caption."""

    inputs: Mapping[str, Any]
    path: tuple[Triplet, ...]


class EntityNameAugmenter:
    """Replace entity names with others of the same grammatical number.

    Args:
        examples: The source of replacement names. Names are drawn uniformly, regardless of their frequency.
    """

    def __init__(self, examples: Sequence[LabeledPath]) -> None:
        self._names_by_plurality: dict[bool, list[str]] = {False: [], True: []}
        for name in sorted({name for example in examples for name in _find_replaceable_names(example)}):
            self._names_by_plurality[_is_plural(name)].append(name)

    def substitute_names(self, example: LabeledPath, seed: str) -> LabeledPath:
        """Replace a random subset of the entity names in one example.

        Args:
            example: One of the examples that the augmenter was built from.
            seed: Determines which names are replaced, and by what.

        Returns:
            A copy with lower-cased inputs, or `example` itself if no name was selected.
        """
        rng = random.Random(seed)
        names = _find_replaceable_names(example)
        replacements = {}
        for name in names:
            if rng.random() < _SUBSTITUTION_PROBABILITY:
                replacements[name] = rng.choice(self._names_by_plurality[_is_plural(name)])
        if not replacements:
            return example

        def get_replacement(name: str) -> str:
            return replacements.get(name, name)

        # Match every name, longest first, so that replacing "table" leaves "table lamp" intact.
        pattern = _compile_whole_word_pattern(sorted(names, key=len, reverse=True))
        inputs = {
            field: pattern.sub(lambda match: get_replacement(match[0]), text.lower())
            for field, text in example.inputs.items()
        }
        path = tuple(
            Triplet(get_replacement(triplet.subject), triplet.relation, get_replacement(triplet.object))
            for triplet in example.path
        )
        return LabeledPath(inputs, path)


def _find_replaceable_names(example: LabeledPath) -> list[str]:
    """Return the path's entity names that occur verbatim in the question or the answer.

    Names in a caption are never replaced, because its relations depend on them: a man in a coat wears it, but a man in
    a boat does not.
    """
    text = f"{example.inputs.get('question', '')} {example.inputs.get('answer', '')}".lower()
    path_names = dict.fromkeys(name for triplet in example.path for name in (triplet.subject, triplet.object))
    # The substring test avoids compiling a pattern for most absent names.
    candidates = [name for name in path_names if name and name not in PRONOUNS and name in text]
    return [name for name in candidates if _compile_whole_word_pattern([name]).search(text)]


def _is_plural(name: str) -> bool:
    return name.endswith("s")


def _compile_whole_word_pattern(names: Sequence[str]) -> re.Pattern[str]:
    alternation = "|".join(map(re.escape, names))
    return re.compile(rf"(?<![\w-])(?:{alternation})(?![\w-])")
