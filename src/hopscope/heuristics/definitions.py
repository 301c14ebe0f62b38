"""Extract the definition from an encyclopedia article, as phrases that describe its subject without naming it.

"A shirt is a garment for the upper body" gives the genus "garment" and the clause "for the upper body".
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from hopscope.heuristics.english.properties import ATTRIBUTES, VALUES_BY_PROPERTY
from hopscope.heuristics.english.tagging import get_word, is_participle
from hopscope.heuristics.english.word_lists import PARTICLES, PREPOSITIONS, STOP_WORDS, parse_word_set
from hopscope.heuristics.english.words import add_indefinite_article, contains_phrase, pluralize, select_copula
from hopscope.heuristics.relation_extraction import find_relation_sites
from hopscope.tasks.stemming import get_lemmas, stem_phrase

_MAX_LEAD_CHARACTERS = 4000  # an article defines its subject at the start
_MAX_FALLBACK_CHARACTERS = 500
_MAX_SHORT_DESCRIPTION_CHARACTERS = 120
_MAX_FOLLOWING_SENTENCES = 3
_MAX_SUBJECT_NAMES = 3
_MAX_GENUS_WORDS = 4
_MAX_CLAUSE_WORDS = 9

_EDITORIAL_NOTICE = re.compile(
    r"redirects? here|\bsee\b|^This (?:article|section|page)|^It has been|^Look up|^Not to be", re.IGNORECASE
)
_PARENTHETICAL = re.compile(r"\s*\([^()]*\)|\s*\[[^\[\]]*\]|\u2014[^\u2014]*\u2014")
_SENTENCE_BOUNDARY = re.compile(r"(?<=[a-z]{2}[.!]) (?=[A-Z])")
_DEFINING_SENTENCE = re.compile(
    r"(.{1,200}?),? (?:is|are|refers to)(?:, [^,]+,)? (?:\w+ly )?(?:(?:an?|the|any|one of the|one of) )?(.+)"
)
_HEDGING_ADVERB = re.compile(
    r",? (?:most |more |now )?(?:usually|typically|generally|often|commonly|primarily|mainly|normally|specifically"
    r"|characteristically|traditionally)\b"
)
_PURPOSE_OPENER = re.compile(r"(?:used|designed|intended|worn|for|with|whose)\b")
# A hedged clause identifies nothing, and a final abstract noun lacks its "of" complement.
_UNINFORMATIVE_CLAUSE = re.compile(r"\b(?:may|might|various)\b|\bthe \w+(?:tion|ity|ment|ing)$|\bin general$")
_CLAUSE_OPENERS = (PREPOSITIONS - {"of", "than", "as"}) | {"that", "which", "where", "whose"}
_NON_FINAL_WORDS = STOP_WORDS | parse_word_set(
    "such other one two more many various has have used made also either but while its"
)
_FILLER_WORDS = parse_word_set("common otherwise traditionally relatively various")
_ABSTRACT_NOUNS = parse_word_set("aside name term word species type kind form variety style member genus family")
_ADJECTIVE_SUFFIXES = ("al", "ly", "ous", "ic", "ive", "able")


class Description(NamedTuple):
    """A `genus` and the `clause` that distinguishes it. The clause is empty if adjectives do: "frozen dessert"."""

    genus: str
    clause: str = ""

    @property
    def is_plural(self) -> bool:
        return select_copula(self.genus.partition(" of ")[0]) == "are"

    def format_phrase(self, plural: bool = False) -> str:
        """Join genus and clause. With `plural`, inflect the genus and the verb of a relative clause."""
        head, separator, complement = self.genus.partition(" of ")
        if not plural or head.endswith("s"):
            return f"{self.genus} {self.clause}".strip()
        clause = re.sub(r"^(that|which) (\w+s)\b", lambda match: f"{match[1]} {_pluralize_verb(match[2])}", self.clause)
        return f"{pluralize(head)}{separator}{complement} {clause}".strip()


class Definition(NamedTuple):
    """The definition of an article's subject.

    Attributes:
        subject: The text before "is", including alternative names. Empty if no defining sentence was found.
        text: The passage that `descriptions` quote, or the article's opening if no definition was found.
        descriptions: The phrases that can replace the subject's name.
    """

    subject: str
    text: str
    descriptions: tuple[Description, ...]


@lru_cache(maxsize=4096)
def extract_definition(title: str, article: str) -> Definition:
    """Extract the definition of an article's subject.

    Args:
        title: The article's title. A defining sentence must have it as its subject.
        article: The article's plain text. Only the first 4,000 characters are read.

    Returns:
        The definition from the first defining sentence, and from the short description above it, if there is one.
    """
    lines = _clean_lines(article[:_MAX_LEAD_CHARACTERS])
    definitions = (_parse_defining_paragraph(line, title) for line in lines)
    definition = next(filter(None, definitions), Definition("", "", ()))
    text = definition.text
    descriptions = list(definition.descriptions)
    if lines and _is_short_description(lines[0], title):
        short_description = lines[0].rstrip(".") + "."
        text = f"{short_description}\n{text}".strip()
        predicate = re.sub("^(?:an?|the) ", "", short_description.lower())
        descriptions += map(_restore_article, _iterate_descriptions(predicate))
    text = text or " ".join(lines)[:_MAX_FALLBACK_CHARACTERS]
    return Definition(definition.subject, text, tuple(dict.fromkeys(descriptions)))


def split_subject_names(subject: str) -> list[str]:
    """Split a subject such as "A couch, also known as a sofa or settee," into lower-case names without articles."""
    names = (name.strip() for name in re.split(",| or | (?:known as|called) ", subject.lower()))
    return [re.sub("^(?:an?|the) ", "", name) for name in names if name]


def _clean_lines(text: str) -> list[str]:
    """Return the non-empty lines without parentheticals, nested up to two deep, and without editorial notices."""
    lines = []
    for raw_line in text.splitlines():
        line = " ".join(raw_line.split())
        line = _PARENTHETICAL.sub("", _PARENTHETICAL.sub("", line)).strip(' "')
        if line and not _EDITORIAL_NOTICE.search(line):
            lines.append(line)
    return lines


def _parse_defining_paragraph(paragraph: str, title: str) -> Definition | None:
    """Return None unless the paragraph's first sentence defines `title`."""
    first_sentence, *following_sentences = _SENTENCE_BOUNDARY.split(paragraph)
    match = _DEFINING_SENTENCE.fullmatch(first_sentence)
    if not match or not _is_title_subject(match[1], title):
        return None
    subject, predicate = match.groups()
    quoted_sentences = [first_sentence]
    descriptions = list(_iterate_descriptions(predicate))
    continuation = re.compile(rf"(?i:it|they|(?:an? )?{re.escape(title)}s?) (?:is|are) (.+)")  # "It is used for ..."
    for sentence in following_sentences[:_MAX_FOLLOWING_SENTENCES]:
        match = continuation.match(_HEDGING_ADVERB.sub("", sentence))
        tokens = _tokenize(match[1]) if match else []
        if tokens and is_participle(tokens[0]):
            quoted_sentences.append(sentence)
            genus = _extract_genus(predicate)
            if genus:
                descriptions += [Description(genus, clause) for clause in _extract_clauses(tokens)]
    return Definition(subject, " ".join(quoted_sentences), tuple(descriptions))


def _is_short_description(line: str, title: str) -> bool:
    """Return whether an article's first line describes its subject. An image caption would name the subject."""
    if len(line) >= _MAX_SHORT_DESCRIPTION_CHARACTERS or contains_phrase(line, title):
        return False
    return not re.search(r"\d| [A-Z]| is ", line.replace("that is", "").replace("which is", ""))


def _restore_article(description: Description) -> Description:
    """Add the article that a short description omits: "plant with elongated trunk"."""
    opener, _, complement = description.clause.partition(" ")
    if opener != "with" or complement.partition(" ")[0] in STOP_WORDS:
        return description
    return description._replace(clause=f"with {add_indefinite_article(complement)}")


def _is_title_subject(subject: str, title: str) -> bool:
    """Return False for the subject of an image caption: "This stone mask from Israel", "The Giant Kite Festival"."""
    title_head = stem_phrase(title.partition("(")[0])[-1:]
    names = split_subject_names(subject)[:_MAX_SUBJECT_NAMES]
    return any(stem_phrase(name)[-1:] == title_head and len(name.split()) <= _MAX_GENUS_WORDS for name in names)


def _iterate_descriptions(predicate: str) -> Iterator[Description]:
    genus = _extract_genus(predicate)
    if not genus:
        return
    tokens = _tokenize(predicate)
    starts = [index for index in range(1, len(tokens)) if _opens_clause(tokens, index)]
    # A later clause may modify another noun, unless it states a purpose after a comma or "and".
    purpose_starts = [
        index for index in starts[1:] if tokens[index - 1] in (",", "and") and _PURPOSE_OPENER.match(tokens[index])
    ]
    for start in starts[:1] + purpose_starts:
        for clause in _extract_clauses(tokens[start:]):
            yield Description(genus, clause)
    if " " in genus and " of " not in genus:
        yield Description(genus)


def _extract_genus(predicate: str) -> str | None:
    """Return the noun phrase before the first clause: "tablet" from "small, portable computer or tablet with"."""
    tokens = _tokenize(predicate)
    boundaries = (index for index in range(1, len(tokens)) if _opens_clause(tokens, index) or tokens[index] in ".;:")
    phrase = " ".join(tokens[: next(boundaries, len(tokens))]).rstrip(" ,")
    phrase = re.sub(r"^(?:type|kind|form|variety|style) of ", "", phrase)
    head, separator, complement = phrase.partition(" of ")
    if re.search(r",| or | and ", complement):  # "layer of soft, flexible tissue" cannot be shortened
        return None
    last_conjunct = re.split(r" (?:, |or |and )+(?:an? )?", head)[-1]
    if " " in last_conjunct and head.endswith(f" or {last_conjunct}"):
        last_conjunct = last_conjunct.partition(" ")[2]  # a "household or industrial appliance" need not be industrial
    head_words = [word for word in last_conjunct.split() if word not in _FILLER_WORDS][-(_MAX_GENUS_WORDS - 1) :]
    words = [*head_words, *(separator + complement).split()]
    genus = " ".join(words)
    if not head_words or len(words) > _MAX_GENUS_WORDS or not re.fullmatch(r"[\w' -]+", genus):
        return None
    if words[0] in _NON_FINAL_WORDS or words[-1] in _NON_FINAL_WORDS:
        return None
    return genus if _is_concrete_noun(head_words[-1]) and _is_concrete_noun(words[-1]) else None


def _is_concrete_noun(word: str) -> bool:
    lemmas = get_lemmas(word)
    is_noun = "NOUN" in lemmas or not lemmas  # the lexicon lacks rare nouns
    is_vague = word in _ABSTRACT_NOUNS or word.endswith(("something", "anything", "everything"))
    is_adjective = word in ATTRIBUTES and word not in VALUES_BY_PROPERTY["material"]
    return is_noun and not (is_vague or is_adjective or word in PARTICLES)


def _extract_clauses(tokens: list[str]) -> list[str]:
    """Return each prefix of `tokens` that states a relation and ends at a phrase boundary.

    Prefixes that end before "and" or "or" are returned only if there is no other.
    """
    complete_clauses = []
    first_conjuncts = []
    for end in range(2, min(len(tokens), _MAX_CLAUSE_WORDS + 1)):  # never the last token, which may be truncated
        last = tokens[end - 1]
        following = tokens[end]
        if not last[0].isalnum() or last in ("while", "example"):
            break
        if last in _NON_FINAL_WORDS:
            continue
        clause = " ".join(tokens[:end])
        ends_in_verb = tokens[end - 2] in ("to", "that", "which", "is", "are", "be") or is_participle(last)
        ends_in_adjective = (last in ATTRIBUTES and following != ",") or last.endswith(_ADJECTIVE_SUFFIXES)
        precedes_clause = _opens_clause(tokens, end) or following in ("such", "while")
        if following in ".;:" or (precedes_clause and not ends_in_verb):
            complete_clauses.append(clause)
        elif ends_in_verb or ends_in_adjective:
            continue
        elif following == ",":
            complete_clauses.append(clause)
        elif following in ("and", "or"):
            first_conjuncts.append(clause)
    return list(filter(_states_relation, complete_clauses)) or list(filter(_states_relation, first_conjuncts))


def _states_relation(clause: str) -> bool:
    if _UNINFORMATIVE_CLAUSE.search(clause):
        return False
    return any(site.readings[0].relations != ["of"] for site in find_relation_sites(f"a thing {clause}"))


def _tokenize(text: str) -> list[str]:
    """Split text into words and punctuation marks, without hedging adverbs and double quotes."""
    return re.findall(r"\w+(?:[-'\u2019\u2013]\w+)*|[^\w\s\"]", _HEDGING_ADVERB.sub("", text))


def _opens_clause(tokens: list[str], index: int) -> bool:
    """Return whether a clause that modifies the preceding noun starts at `index`."""
    word = tokens[index]
    following = get_word(tokens, index + 1)
    if word in _CLAUSE_OPENERS or word in ("consisting", "containing", "having"):
        return True
    if word.endswith("ing"):
        return following in ("a", "an", "the")
    return is_participle(word) and following in PREPOSITIONS


def _pluralize_verb(verb: str) -> str:
    return "are" if verb == "is" else get_lemmas(verb).get("VERB", verb)
