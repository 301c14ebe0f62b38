"""Conjugate the relation of a triplet, such as "on", "holding" or "has", for a question or a relative clause."""

from typing import Literal, NamedTuple

from hopscope.core.paths import StepType
from hopscope.heuristics.english.tagging import is_participle
from hopscope.heuristics.english.word_lists import ACTION_VERBS, PREPOSITIONS, WEAK_PREPOSITIONS, parse_word_set
from hopscope.heuristics.english.words import inflect
from hopscope.tasks.stemming import BE_FORMS, get_lemmas

_PROXIMITY_ENDINGS = ("next to", "close to")
# Verbs whose past participle describes where an object is, unlike "invented" and "used".
_PLACEMENT_VERBS = (ACTION_VERBS - {"use", "grow", "come", "say"}) | parse_word_set(
    "park mount attach connect place stack tie stick perch reflect fill wrap dress paint print write seat"
)


class Predicate(NamedTuple):
    """A relation with its tense.

    Attributes:
        phrase: What follows the subject in a question: "holding" after "is", or "have" after "does".
        auxiliary: The auxiliary verb of that question.
    """

    phrase: str
    auxiliary: Literal["be", "do", "did"] = "be"

    @property
    def is_spatial(self) -> bool:
        """Whether it ends in a preposition of place, which is usually true of many objects."""
        last_word = self.phrase.rpartition(" ")[2]
        return last_word in PREPOSITIONS - WEAK_PREPOSITIONS or self.phrase.endswith(_PROXIMITY_ENDINGS)

    def get_auxiliary(self, copula: str) -> str:
        """Return the auxiliary that agrees with a subject whose copula is `copula`."""
        return {"be": copula, "do": "does" if copula == "is" else "do", "did": "did"}[self.auxiliary]

    def conjugate(self, copula: str) -> str:
        """Return the form that follows the subject in a statement: "is holding", "has"."""
        if self.auxiliary == "be":
            return f"{copula} {self.phrase}"
        verb, *rest = self.phrase.split()
        tag = "VBD" if self.auxiliary == "did" else "VBZ" if copula == "is" else "VB"
        return " ".join([inflect(verb, tag), *rest])


def parse_predicate(relation: str) -> Predicate | None:
    """Find the tense of a relation.

    Args:
        relation: A preposition, a verb in any form, a noun with "of", or a comparison such as "same color".

    Returns:
        The predicate, or None if the relation is none of these.
    """
    words = relation.lower().replace("_", " ").split()
    if words and words[0] in BE_FORMS:
        return Predicate(" ".join(words[1:])) if words[1:] else None
    if not words:
        return None
    first, *rest = words
    phrase = " ".join(words)
    lemmas = get_lemmas(first)
    if first == "same":
        return Predicate(f"{'made of ' if 'material' in rest else ''}the {phrase.removesuffix(' as')} as")
    if first in PREPOSITIONS or first.endswith("ing") or phrase.endswith((*_PROXIMITY_ENDINGS, " than")):
        return Predicate(phrase)
    if rest == ["of"] and first in ("left", "right"):
        return Predicate(f"to the {phrase}")
    if is_participle(first):
        return Predicate(phrase) if rest else Predicate(lemmas["VERB"], "did")
    if rest == ["of"] and "NOUN" in lemmas:
        return Predicate(f"the {phrase}")
    return Predicate(" ".join([lemmas["VERB"], *rest]), "do") if "VERB" in lemmas else None


def classify_predicate(predicate: Predicate) -> StepType:
    """Classify a position, an ongoing action or a possession as visual, and any other predicate as beyond-visual."""
    first = predicate.phrase.partition(" ")[0]
    is_position = first in PREPOSITIONS - {"for", "from"} or predicate.phrase.endswith(_PROXIMITY_ENDINGS)
    is_placement = predicate.auxiliary != "did" and get_lemmas(first).get("VERB") in _PLACEMENT_VERBS
    is_visual = is_position or is_placement or first.endswith("ing") or predicate.phrase in ("have", "made of")
    return "visual" if is_visual else "beyond-visual"
