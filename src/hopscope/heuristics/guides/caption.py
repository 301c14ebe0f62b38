"""The guide for captions: patterns that rewrite a question and its answer as one declarative statement.

An unconstrained small model drops clauses, and with them hops. These patterns keep the question's words, and leave the
ambiguous decisions to the model: where the subject ends, and which articles and prepositions to add.
"""

import re
from itertools import dropwhile, pairwise

from hopscope.heuristics.english.inversion import find_subject_ends, is_inverted, undo_inversion
from hopscope.heuristics.english.tagging import get_word, is_adjective, is_participle, is_verb
from hopscope.heuristics.english.word_lists import (
    AUXILIARIES,
    DETERMINERS,
    HAVE_FORMS,
    IMAGE_WORDS,
    POSITION_WORDS,
    PREPOSITIONS,
    PRONOUNS,
    PROPERTY_NOUNS,
    QUESTION_WORDS,
    SPEAKER_PRONOUNS,
    STOP_WORDS,
    SUBORDINATORS,
)
from hopscope.heuristics.english.words import MAX_SENTENCE_WORDS, is_english
from hopscope.signatures.forms import FieldValues, build_alternation
from hopscope.tasks.stemming import ARTICLES, BE_FORMS, get_lemmas, singularize, split_words, stem_phrase

_OPTIONAL_ARTICLE = "(?:(?:the|a|an) )?"
_LOCATIVE_PREPOSITION = "(?:in|on|at|to) "
_EXISTENTIAL = "there (?:is|are)"
_QUESTION_OPENING_VERBS = AUXILIARIES | HAVE_FORMS
_SPATIAL_WORDS = PREPOSITIONS | POSITION_WORDS


class CaptionGuide:
    """Allows the statements that combine the `question` input with the `answer` input."""

    def pattern(self, inputs: FieldValues) -> str | None:
        """Return the pattern of the caption, or None if no rule covers the question's structure."""
        patterns = _build_statement_patterns(inputs["question"], str(inputs["answer"]))
        return f"(?:{'|'.join(map(_capitalize_pattern, patterns))})\\." if patterns else None


def _build_statement_patterns(question: str, answer: str) -> list[str]:
    words = _tokenize_question(question)
    answer = " ".join(split_words(answer.lower()))
    if not (words and answer) or len(words) + answer.count(" ") > MAX_SENTENCE_WORDS:
        return []
    if not is_english(question) or _has_embedded_clause(words):
        return []
    is_yes_no = answer in ("yes", "no")
    if words[0] in _QUESTION_OPENING_VERBS:
        if is_yes_no:
            return _build_polar_patterns(words, negated=answer == "no")
        if "or" in words:
            return _build_polar_patterns(_keep_chosen_alternative(words, answer), negated=False)
        return []
    if is_yes_no or "why" in words or QUESTION_WORDS.isdisjoint(words):
        return []
    return _build_wh_patterns(words, answer)


def _tokenize_question(question: str) -> list[str]:
    """Return the lower-case words without filler phrases, or [] if there are several clauses or sentences."""
    text = " ".join(question.lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'").split())
    text = re.sub(r"^do you think (.+?) (is|are) ", r"\2 \1 ", text)
    text = re.sub(r"\b(what|who|where|how)'s\b", r"\1 is", text).replace("do you think", "")
    text = re.sub(rf"\b(which side|which part|where) (?:of|in) the {build_alternation(IMAGE_WORDS)}\b", r"\1", text)
    text = re.sub(r",[^,]* or [^,]*$", "", text)  # "What is it, a cat or a dog?"
    return [] if re.search(r"[,;:.?!] \w|n't\b", text) else split_words(text)


def _has_embedded_clause(words: list[str]) -> bool:
    """Return True for questions such as "Can you tell if ...?" and "What is it trying to reach?"."""
    has_infinitive = any(
        word == "to" and following != "be" and "NOUN" not in get_lemmas(following) and "VERB" in get_lemmas(following)
        for word, following in pairwise(words)
    )
    mentions_speaker = "me" in words or not SPEAKER_PRONOUNS.isdisjoint(" ".join(words).replace("you see", "").split())
    has_contraction = any(word.partition("'")[0] in PRONOUNS | SPEAKER_PRONOUNS for word in words if "'" in word)
    has_subordinator = not (SUBORDINATORS - {"where"}).isdisjoint(words[1:])
    return has_infinitive or mentions_speaker or has_contraction or has_subordinator


def _build_polar_patterns(words: list[str], negated: bool) -> list[str]:
    """Build the statements for a question that starts with its verb: "Is the cat on the mat?"."""
    auxiliary, *body = words
    if body[:2] == ["you", "see"]:
        return _build_existential_patterns(body[2:], negated)
    if auxiliary in BE_FORMS and body[:1] == ["there"]:
        return _build_existential_patterns(body[1:], negated)
    subject_ends = [end for end in find_subject_ends(auxiliary, body) if end < len(body)]
    return [_escape_words(undo_inversion(auxiliary, body, end, negated)) for end in subject_ends]


def _build_existential_patterns(noun_phrase: list[str], negated: bool) -> list[str]:
    dropped_determiners = {"any", "either", *(ARTICLES if negated else ())}
    noun_phrase = list(dropwhile(lambda word: word in dropped_determiners, noun_phrase))
    if not noun_phrase:
        return []
    return [_join_patterns(_EXISTENTIAL, "no" if negated else "", _escape_words(noun_phrase))]


def _build_wh_patterns(words: list[str], answer: str) -> list[str]:
    """Build the statements for a wh-question. The answer replaces its wh-phrase, such as "which kind of toy"."""
    start = next(index for index, word in enumerate(words) if word in QUESTION_WORDS)
    end = _find_wh_phrase_end(words, start)
    prefix = words[:start]
    wh_phrase = words[start:end]
    suffix = words[end:]
    answer_pattern = _build_answer_pattern(wh_phrase, answer)
    auxiliary = suffix[0] if get_word(suffix, 0) in AUXILIARIES else ""
    body = suffix[1:] if auxiliary else suffix

    is_perfect = get_word(suffix, 0) in HAVE_FORMS and any(map(is_participle, suffix[2:] + suffix[-1:]))
    if is_perfect or "been" in suffix:
        return []
    if prefix and prefix[0] not in PREPOSITIONS:  # "The cup is on what?", unlike "On what is the cup?"
        return [] if suffix else [_join_patterns(_escape_words(prefix), answer_pattern)]
    has_verb = bool(auxiliary) or any(is_verb(words, index) for index in range(end, len(words)))
    is_existential = not has_verb or body[:1] == ["there"] or body[:2] == ["you", "see"]
    if wh_phrase[:2] == ["how", "many"] and is_existential:
        rest = [word for word in body if word not in ("there", "you", "see")]
        return [_join_patterns(_EXISTENTIAL, answer_pattern, _escape_words(rest))]

    asks_location = wh_phrase[0] in ("where", "when")
    if not is_inverted(auxiliary, body):
        return [] if asks_location else [_join_patterns(_escape_words(prefix), answer_pattern, _escape_words(suffix))]
    last = body[-1]
    if last in ("called", "doing") and len(body) > 1:
        return [_join_patterns(_escape_words(undo_inversion(auxiliary, body[:-1], len(body) - 1)), answer_pattern)]
    is_passive = is_verb(body, len(body) - 1) and is_participle(last)  # "How is the boat powered?"
    if is_passive and last not in ("located", "shown"):
        return []
    if asks_location and not prefix and last not in PREPOSITIONS:
        answer_pattern = _build_locative_pattern(answer) + answer_pattern
    object_pattern = _join_patterns(_escape_words(prefix), answer_pattern)
    subject_ends = _find_wh_subject_ends(auxiliary, body, has_fronted_preposition=bool(prefix))
    return [_insert_object(auxiliary, body, end, object_pattern, wh_phrase[0]) for end in subject_ends]


def _find_wh_subject_ends(auxiliary: str, body: list[str], has_fronted_preposition: bool) -> list[int]:
    ends = find_subject_ends(auxiliary, body)
    if has_fronted_preposition:
        return ends
    lacks_object = auxiliary not in BE_FORMS or body[-1] in PREPOSITIONS or is_verb(body, len(body) - 1)
    if not lacks_object:
        return [end for end in ends if end == len(body) or is_verb(body, end)]
    if len(ends) > 1 and (AUXILIARIES | {"that"}).isdisjoint(body):
        return [end for end in ends if end < len(body)]  # never "The man holding is a kite"
    return ends


def _find_wh_phrase_end(words: list[str], start: int) -> int:
    """Return the index after a wh-phrase such as "what", "how many red cups" or "which kind of toy"."""
    end = start + 1
    if words[start] not in ("what", "which", "how", "whose"):
        return end
    while end < len(words) and (words[end] in ("of", "many", "much") or words[end] not in STOP_WORDS):
        if _is_main_verb(words, end):
            break
        end += 2 if words[end] == "of" and get_word(words, end + 1) in DETERMINERS else 1
    return end


def _is_main_verb(words: list[str], index: int) -> bool:
    """Return True for "covers" in "What covers the roof?", and False for "drink" in "What drink is this?"."""
    word = words[index]
    next_stop_word = next((later for later in words[index + 1 : index + 3] if later in STOP_WORDS), "")
    if next_stop_word in AUXILIARIES and word not in HAVE_FORMS:
        return False
    takes_object = "VERB" in get_lemmas(word) and get_word(words, index + 1) in DETERMINERS
    return is_verb(words, index) or takes_object or word == "makes"


def _build_answer_pattern(wh_phrase: list[str], answer: str) -> str:
    """Build the pattern that replaces the wh-phrase."""
    wh_word = wh_phrase[0]
    if wh_phrase[:2] in (["how", "many"], ["how", "much"]):
        return _escape_words([answer, *wh_phrase[2:]])
    if wh_word == "whose":
        return _OPTIONAL_ARTICLE + _escape_words([answer.removesuffix("'s") + "'s", *wh_phrase[1:]])
    # "clouds" in "what kind of clouds"
    category = wh_phrase[wh_phrase.index("of") + 1 :] if "of" in wh_phrase else wh_phrase[1:]
    if answer == "none" and category and wh_word != "how":
        return _escape_words(["no", *category])
    if wh_word == "how" or answer.split()[0] in STOP_WORDS:
        return _escape_words([answer])
    asks_property = singularize(get_word(wh_phrase, 1)) in PROPERTY_NOUNS and "of" not in wh_phrase
    if asks_property and all(is_adjective(word) or word == "and" for word in answer.split()):
        return _escape_words([answer, *wh_phrase[2:]])  # "what color shirt" becomes "red shirt"
    optional_category = f"(?: {_escape_words(category)})?" if category else ""
    return _OPTIONAL_ARTICLE + _escape_words([answer]) + optional_category  # "which side" becomes "the left side"


def _build_locative_pattern(answer: str) -> str:
    """Build the preposition before the answer to "where" or "when". It is optional before "outside" or "upstairs"."""
    first = answer.split()[0]
    if first in PREPOSITIONS or get_lemmas(first).keys() & {"ADV", "ADJ"}:
        return f"(?:{_LOCATIVE_PREPOSITION})?"
    return _LOCATIVE_PREPOSITION


def _insert_object(auxiliary: str, body: list[str], subject_end: int, object_pattern: str, wh_word: str) -> str:
    """Put the object last, or directly after the verb if a complete prepositional phrase follows: "in his hand"."""
    verb_end = subject_end + 1
    precedes_phrase = get_word(body, verb_end) in PREPOSITIONS and body[-1] not in PREPOSITIONS
    if precedes_phrase and wh_word != "where" and not is_verb(body, len(body) - 1):
        has_main_verb = auxiliary not in BE_FORMS or is_verb(body, subject_end)
        if has_main_verb:
            clause = undo_inversion(auxiliary, body[:verb_end], subject_end)
            return _join_patterns(_escape_words(clause), object_pattern, _escape_words(body[verb_end:]))
    return _join_patterns(_escape_words(undo_inversion(auxiliary, body, subject_end)), object_pattern)


def _keep_chosen_alternative(words: list[str], answer: str) -> list[str]:
    """Reduce a disjunction such as "to the left or to the right of" to the alternative that is the answer."""
    or_index = _find_last_index(words, "or")
    left = words[:or_index]
    right = words[or_index + 1 :]
    answer_stems = set(stem_phrase(answer))
    is_in_left = answer_stems <= set(stem_phrase(" ".join(left[-3:])))
    is_in_right = answer_stems <= set(stem_phrase(" ".join(right[:4])))
    if is_in_right and not is_in_left:
        if right and right[0] in STOP_WORDS and right[0] in left[-4:]:  # both alternatives start with this word
            return left[: _find_last_index(left, right[0])] + right
        dropped_count = len(answer.split())
        while left[-1] in _SPATIAL_WORDS and dropped_count < len(left) - 1:
            if left[-dropped_count - 1] not in _SPATIAL_WORDS:
                break
            dropped_count += 1
        return left[: max(1, len(left) - dropped_count)] + right
    if left[-1] in PREPOSITIONS:
        return [*left, *dropwhile(lambda word: word in _SPATIAL_WORDS, right)]
    second_alternative = dropwhile(lambda word: word in STOP_WORDS, right)
    return [*left, *dropwhile(lambda word: word not in STOP_WORDS, second_alternative)]


def _find_last_index(words: list[str], word: str) -> int:
    return len(words) - 1 - words[::-1].index(word)


def _escape_words(words: list[str]) -> str:
    return build_alternation([" ".join(words)]) if words else ""


def _join_patterns(*patterns: str) -> str:
    return " ".join(filter(None, patterns))


def _capitalize_pattern(pattern: str) -> str:
    """Upper-case the first letter, whether it belongs to the optional article or to the text after it."""
    if pattern.startswith(_OPTIONAL_ARTICLE):
        rest = pattern.removeprefix(_OPTIONAL_ARTICLE)
        return f"(?:(?:The|A|An) {rest}|{_capitalize_pattern(rest)})"
    return re.sub(r"\w", lambda match: match[0].upper(), pattern, count=1)
