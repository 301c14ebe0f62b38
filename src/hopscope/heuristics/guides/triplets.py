"""The guide for triplet extraction: it allows only the triplets that rule-based relation extraction proposes."""

import re

from hopscope.heuristics.english.chunking import Chunk, split_chunks
from hopscope.heuristics.english.word_lists import SUBORDINATORS
from hopscope.heuristics.english.words import MAX_SENTENCE_WORDS, is_english
from hopscope.heuristics.relation_extraction import (
    RelationSite,
    get_chunk_kind,
    iterate_relation_sites,
    tokenize_caption,
)
from hopscope.signatures.forms import FieldValues, build_alternation
from hopscope.signatures.path_forms import EMPTY_LIST_TEXT
from hopscope.tasks.stemming import get_lemmas

_MAX_SITES = 6


class TripletGuide:
    """Allows one triplet for each relation that a shallow parse finds in the `caption` input, in caption order."""

    def pattern(self, inputs: FieldValues) -> str | None:
        """Return the pattern of the triplet list, or None if the caption's parse is unreliable."""
        sites = _find_reliable_sites(inputs["caption"])
        if sites is None:
            return None
        site_patterns = list(map(_build_site_pattern, sites))
        continuations = [
            f" {pattern}" if site.required else f"(?: {pattern})?"
            for site, pattern in zip(sites, site_patterns, strict=True)
        ]
        # One alternative for each site that can come first, since the first triplet has no leading space.
        alternatives = []
        for index, site in enumerate(sites):
            alternatives.append(site_patterns[index] + "".join(continuations[index + 1 :]))
            if site.required:
                break
        else:
            alternatives.append(EMPTY_LIST_TEXT)
        return f"(?:{'|'.join(alternatives)})"


def _build_site_pattern(site: RelationSite) -> str:
    triplet_patterns = (rf"\({', '.join(map(build_alternation, reading))}\)" for reading in site.readings)
    return f"(?:{'|'.join(triplet_patterns)})"


def _find_reliable_sites(caption: str) -> list[RelationSite] | None:
    sentence = tokenize_caption(caption)
    has_several_clauses = not SUBORDINATORS.isdisjoint(sentence) or re.search(r"[.;?!] +\w|n't", caption)
    if len(sentence) > MAX_SENTENCE_WORDS or has_several_clauses or not is_english(caption):
        return None
    chunks = split_chunks(sentence)
    sites = list(iterate_relation_sites(chunks))
    if len(sites) > _MAX_SITES or _has_unknown_construction(chunks):
        return None
    if not sites and _may_hide_verb(chunks):
        return None
    return sites


def _has_unknown_construction(chunks: list[Chunk]) -> bool:
    """Return whether there is an infinitive, or a relation that has an object but no subject."""
    for index, chunk in enumerate(chunks):
        if chunk.kind != "relation":
            continue
        following_kind = get_chunk_kind(chunks, index + 1)
        has_subject = any(earlier.kind == "entity" for earlier in chunks[:index])
        is_infinitive = chunk.words[-1] == "to" and following_kind == "relation"
        if is_infinitive or (following_kind == "entity" and not has_subject):
            return True
    return False


def _may_hide_verb(chunks: list[Chunk]) -> bool:
    """Return whether a caption without a copula may have its verb inside a noun phrase: "dog bites man"."""
    if any(chunk.kind == "be" for chunk in chunks):
        return False
    inner_words = [word for chunk in chunks for word in chunk.words[1:-1]]
    return any(get_lemmas(word).get("VERB", word) != word or not get_lemmas(word) for word in inner_words)
