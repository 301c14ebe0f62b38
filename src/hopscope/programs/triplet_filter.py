"""The last step of KtPrompt: remove noisy triplets by rules, with no model call."""

from collections.abc import Iterable, Sequence

import dspy

from hopscope.core.paths import Triplet
from hopscope.heuristics.english.word_lists import AUXILIARIES, FUNCTION_WORDS
from hopscope.predict.method import Method
from hopscope.tasks.stemming import ARTICLES, normalize_phrase, split_words, stem_phrase

_NON_RELATION_WORDS = AUXILIARIES | ARTICLES | {"not"}


class FilterTriplets(Method):
    """Removes noisy triplets, as II-MMR does.

    A triplet is dropped if a part is missing or has only stop words, if it repeats an earlier triplet, or if the
    caption mentions neither its subject nor its object, as happens when a model copies a demo.
    """

    def forward(self, caption: str, triplets: Iterable[Sequence[str]]) -> dspy.Prediction:
        """Filter the triplets of one caption.

        Args:
            caption: The text from which the triplets were extracted.
            triplets: The extracted triplets, which may be malformed.

        Returns:
            A prediction with the remaining `triplets`, and `dropped`: pairs of a triplet and its rejection reason.
        """
        kept: dict[tuple[str, ...], Triplet] = {}
        dropped = []
        for parts in triplets:
            key = tuple(normalize_phrase(part or "") for part in parts)
            reason = "duplicate" if key in kept else _find_rejection_reason(parts, caption)
            if reason:
                dropped.append((tuple(parts), reason))
            else:
                kept[key] = Triplet(*(part.strip() for part in parts))
        return dspy.Prediction(triplets=list(kept.values()), dropped=dropped)


def _find_rejection_reason(parts: Sequence[str], caption: str) -> str | None:
    if len(parts) != 3 or not all(split_words(part or "") for part in parts):
        return "missing part"
    subject_words, relation_words, object_words = (set(split_words(part.lower())) for part in parts)
    if subject_words <= FUNCTION_WORDS or object_words <= FUNCTION_WORDS or relation_words <= _NON_RELATION_WORDS:
        return "stop word"
    if not (_is_mentioned(parts[0], caption) or _is_mentioned(parts[2], caption)):
        return "not in the caption"
    return None


def _is_mentioned(name: str, caption: str) -> bool:
    is_substring = name.lower() in caption.lower()  # for scripts without spaces
    return is_substring or not set(stem_phrase(name)).isdisjoint(stem_phrase(caption))
