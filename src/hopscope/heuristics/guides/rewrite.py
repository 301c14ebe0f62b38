"""The guide for question expansion: it allows only rewrites that replace the bridge entity by its definition."""

from hopscope.heuristics.bridge_entities import has_ambiguous_attachment, substitute_description
from hopscope.heuristics.definitions import extract_definition
from hopscope.heuristics.english.words import contains_phrase, is_english, select_copula
from hopscope.signatures.forms import FieldValues, build_alternation


class RewriteGuide:
    """Allows `original_question` with `bridge_entity` replaced by a phrase of the definition in `captions`."""

    def pattern(self, inputs: FieldValues) -> str | None:
        """Return the alternation of the rewrites, or None if there is none or the question is not English."""
        question = inputs["original_question"]
        entity = inputs["bridge_entity"]
        if not is_english(question):
            return None
        is_plural = select_copula(entity) == "are"
        descriptions = extract_definition(entity, inputs["captions"]).descriptions
        phrases = [
            description.format_phrase(is_plural)
            for description in descriptions
            if is_plural or not description.is_plural
        ]
        rewrites = []
        for phrase in dict.fromkeys(phrases):
            if contains_phrase(phrase, entity) or contains_phrase(phrase, inputs["short_answer"]):
                continue
            rewrite = substitute_description(question, entity, phrase)
            if not has_ambiguous_attachment(rewrite, phrase):
                rewrites.append(rewrite)
        return build_alternation(rewrites) if rewrites else None
