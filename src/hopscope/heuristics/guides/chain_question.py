"""Question templates that mention every link of a reasoning chain, and the guide that restricts a model to them."""

from collections.abc import Sequence

from hopscope.core.chains import LABEL, NAME, NAME_WITHOUT_CATEGORY, PRESENCE, Chain, Link, parse_chain_answer
from hopscope.heuristics.english.properties import PROPERTY_BY_VALUE, get_kind
from hopscope.heuristics.english.tagging import is_participle
from hopscope.heuristics.english.word_lists import PREPOSITIONS
from hopscope.heuristics.english.words import add_indefinite_article, inflect, is_english, select_copula
from hopscope.signatures.forms import FieldValues, build_alternation
from hopscope.tasks.stemming import get_lemmas, stem_word

# Each item is a fixed text, or alternative texts of which the first is the most explicit.
_Template = list[str | tuple[str, ...]]
_GUIDED_QUERIES = {NAME, NAME_WITHOUT_CATEGORY, PRESENCE, LABEL, "size", *PROPERTY_BY_VALUE.values()}


class ChainQuestionGuide:
    """Allows the questions that follow the `chain` input to the `answer` input. The model chooses the wording."""

    def pattern(self, inputs: FieldValues) -> str | None:
        """Return the pattern of the question, or None if no template fits the chain."""
        chain = Chain.from_lists(*inputs["chain"])
        answer, query_type = parse_chain_answer(inputs["answer"])
        if not is_english(str(chain)) or not all(_can_follow_copula(link.relation) for link in chain.links):
            return None
        is_name_query = query_type in (NAME, NAME_WITHOUT_CATEGORY)
        if query_type not in _GUIDED_QUERIES or (is_name_query and answer != chain.head):
            return None
        patterns = [
            "".join(build_alternation([item] if isinstance(item, str) else item) for item in template)
            for template in _build_templates(chain, query_type)
        ]
        return rf"(?:{'|'.join(patterns)})\?"


def build_template_question(chain: Chain, query_type: str) -> str:
    """Word a chain as a question, without a model.

    Args:
        chain: The chain to follow.
        query_type: What is asked about its head.

    Returns:
        The most explicit question that the guide allows.
    """
    template = _build_templates(chain, query_type)[0]
    return "".join(item if isinstance(item, str) else item[0] for item in template) + "?"


def _can_follow_copula(relation: str) -> bool:
    """Return True for "holding", "near" and "directly above", and False for "holds"."""
    word = relation.partition(" ")[0]
    is_modifier = not {"ADJ", "ADV"}.isdisjoint(get_lemmas(word))
    return word in PREPOSITIONS or word.endswith("ing") or is_participle(word) or is_modifier


def _build_templates(chain: Chain, query_type: str) -> list[_Template]:
    if query_type in (NAME, NAME_WITHOUT_CATEGORY):
        return _build_name_templates(chain, get_kind(chain.head) if query_type == NAME else None)
    copula = select_copula(chain.head)
    if query_type == PRESENCE:
        link, *later_links = chain.links
        anchor = _describe_object(link.name, later_links)
        head = add_indefinite_article(chain.head)
        if link.outward:
            return [[f"{copula.capitalize()} there {head} {link.relation} the ", *anchor]]
        return [[f"{select_copula(link.name).capitalize()} the ", *anchor, f" {link.relation} {head}"]]
    description = _describe_object(chain.head, chain.links)
    if query_type == LABEL:
        return [["What is the label of the ", *description]]
    if chain.head.rpartition(" ")[2] == query_type:  # not "What shape is the red shape"
        pronoun_phrase = chain.head.removesuffix(query_type) + "one"
        return [[f"What kind of {query_type} is the ", *_describe_object(pronoun_phrase, chain.links)]]
    templates: list[_Template] = [[f"What {query_type} {copula} the ", *description]]
    if query_type == "material" and len(chain.links) == 1:
        templates.append([f"What {copula} the ", *description, " made of"])
    return templates


def _build_name_templates(chain: Chain, kind: str | None) -> list[_Template]:
    """Build the questions about the name of the head. They mention `kind` unless it is None."""
    link, *later_links = chain.links
    anchor = _describe_object(link.name, later_links)
    wh_phrases = (f"What kind of {kind}", f"Which kind of {kind}", f"What {kind}", f"Which {kind}")
    wh_phrase = {"person": ("Who",), None: ("What",)}.get(kind, wh_phrases)
    if link.outward:
        templates: list[_Template] = [[wh_phrase, f" is {link.relation} the ", *anchor]]
        if kind not in (None, "person"):
            templates.append([f"What is the {kind} ", ("that is ", ""), f"{link.relation} the ", *anchor])
        return templates
    # A final verb is hard to parse far from its question word, and a final preposition after any other one.
    copula = select_copula(link.name)
    is_short = len(later_links) == 1 and later_links[0].outward
    if not later_links or (is_short and link.relation.partition(" ")[0].endswith("ing")):
        return [[wh_phrase, f" {copula} the ", *anchor, f" {link.relation}"]]
    if _is_single_verb(link.relation):
        return [[wh_phrase, f" is being {_build_participle(link.relation)} by the ", *anchor]]
    singular_pronoun = "that person" if get_kind(link.name) == "person" else "it"
    pronoun = "they" if copula == "are" else singular_pronoun
    return [["Look at the ", *anchor, ". ", wh_phrase, f" {copula} {pronoun} {link.relation}"]]


def _describe_object(name: str, links: Sequence[Link]) -> _Template:
    """Describe an object by its links: "cup (that is) on the table", "table that the cup is on", "hat worn by ..."."""
    if not links:
        return [name]
    link, *later_links = links
    anchor = _describe_object(link.name, later_links)
    if not link.outward:
        if later_links and _is_single_verb(link.relation):
            return [f"{name} {_build_participle(link.relation)} by the ", *anchor]
        return [f"{name} that the ", *anchor, f" {select_copula(link.name)} {link.relation}"]
    if link.relation in ("with", "of"):
        return [f"{name} {link.relation} the ", *anchor]
    pronouns = ("who", "that") if get_kind(name) == "person" else ("that",)
    clause_openings = (*(f"{pronoun} {select_copula(name)} " for pronoun in pronouns), "")
    return [f"{name} ", clause_openings, f"{link.relation} the ", *anchor]


def _is_single_verb(relation: str) -> bool:
    return " " not in relation and relation.endswith("ing")


def _build_participle(verb: str) -> str:
    return inflect(stem_word(verb), "VBN")
