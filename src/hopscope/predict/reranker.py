"""`AnswerReranker`: a linear model that selects among candidate answers. It uses no word lists.

Its features are the model's first-token probabilities, and the answers to labeled questions with similar text or
similar images.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, FiniteFloat

from hopscope.predict.image_neighbors import ImageIndex
from hopscope.predict.image_similarity import ImageGroup
from hopscope.predict.tfidf import Feature, TfidfIndex, iterate_character_features, iterate_ngram_features
from hopscope.tasks.stemming import split_words

_NARROW_NEIGHBOR_COUNT = 5
_WIDE_NEIGHBOR_COUNT = 40
_IMAGE_NEIGHBOR_COUNT = 10
_IMAGE_TEMPERATURE = 0.07  # of the softmax over cosine similarities, as is usual for k-NN on image embeddings
_TEXT_SIMILARITY_EXPONENT = 3
_MAX_CANDIDATES_PER_TOKEN = 3
_MAX_TOKEN_CHARACTERS = 24
_MAX_NGRAM_LENGTH = 3
_SMOOTHING = 0.003  # added to a probability before its logarithm is taken
_MIN_CONFIDENCE = 0.02
_MAX_CONFIDENCE = 0.98

FeatureVectors = dict[str, NDArray[np.float64]]  # by feature name, one value for each candidate


class LabeledQuestion(NamedTuple):
    """A training question and its normalized answer. `image` is a hash that excludes neighbors on the same image."""

    question: str
    answer: str
    image: str


class RerankerInput(NamedTuple):
    """What is known about one question without its gold answer.

    Attributes:
        question: The question's text.
        image: The image's hash, as in `LabeledQuestion`.
        answer: The program's answer.
        logprob: Its log-probability, if the model reports one.
        first_token_probabilities: By lower-case token. An option letter is replaced by the text of its choice.
        choices: The options of a multiple-choice question.
        images: The question's images.
    """

    question: str
    image: str
    answer: str
    logprob: float | None
    first_token_probabilities: Mapping[str, float]
    choices: Sequence[str] = ()
    images: ImageGroup = ()


class _NeighborVotes(NamedTuple):
    """Similarity-weighted answer shares among labeled questions. Each dictionary starts with the nearest one's answer.

    Attributes:
        narrow: Among the few questions with the most similar text.
        wide: Among more of them.
        by_image: Among the questions whose images and text are most similar together.
        mention_rate: The share of `wide` that mention their own answer.
    """

    narrow: dict[str, float]
    wide: dict[str, float]
    by_image: dict[str, float]
    mention_rate: float


def normalize_candidate(answer: str) -> str:
    """Return `answer` in lower case, with collapsed whitespace and no final period."""
    return " ".join(answer.lower().split()).rstrip(".")


class AnswerReranker(BaseModel):
    """A conditional logit model. Saved programs store its fields and feature names.

    Attributes:
        weights: The weight of each feature.
        biases: An additional score for some normalized answers.
        labelled: The training questions.
        image_index: The embeddings of their images, or None if the reranker compares only text.
    """

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    weights: dict[str, FiniteFloat]
    biases: dict[str, FiniteFloat]
    labelled: list[LabeledQuestion]
    image_index: ImageIndex | None = None

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Self:
        return self  # optimizers copy programs often, and the copies can share the index

    def select_answer(self, reranker_input: RerankerInput) -> tuple[str, float]:
        """Return the candidate with the highest score, and its log-probability under a softmax of all scores."""
        candidates, features = self.build_candidates(reranker_input)
        scores = np.array([self.biases.get(normalize_candidate(candidate), 0.0) for candidate in candidates])
        for name, values in features.items():
            scores += self.weights.get(name, 0.0) * values
        best_index = int(scores.argmax())
        return candidates[best_index], -math.log(np.exp(scores - scores[best_index]).sum())

    def build_candidates(self, reranker_input: RerankerInput) -> tuple[list[str], FeatureVectors]:
        """Collect the candidate answers and compute their features.

        Args:
            reranker_input: The question, and the program's output for it.

        Returns:
            The candidates and their features. The program's answer is first. Then come the choices or, without any,
            the answers of text and image neighbors, and the training answers that start with a likely first token.
        """
        votes = self._count_neighbor_votes(reranker_input)
        alternatives = list(reranker_input.choices)
        if not alternatives:
            alternatives += [*votes.wide, *votes.by_image]
            for token in reranker_input.first_token_probabilities:
                alternatives += self._answers_by_prefix.get(token, [])[:_MAX_CANDIDATES_PER_TOKEN]
        spellings: dict[str, str] = {}
        for candidate in (reranker_input.answer, *alternatives):
            spellings.setdefault(normalize_candidate(candidate), candidate)
        return list(spellings.values()), self._compute_features(list(spellings), reranker_input, votes)

    def _compute_features(
        self, answers: list[str], reranker_input: RerankerInput, votes: _NeighborVotes
    ) -> FeatureVectors:
        is_program_answer = np.array([index == 0 for index in range(len(answers))], float)
        is_mentioned = np.array([_mentions_answer(reranker_input.question, answer) for answer in answers], float)
        token_probabilities = np.array(_compute_token_probabilities(answers, reranker_input))
        narrow_shares = np.array([votes.narrow.get(answer, 0.0) for answer in answers])
        wide_shares = np.array([votes.wide.get(answer, 0.0) for answer in answers])
        confidence = 0.5
        if reranker_input.logprob is not None:
            confidence = min(max(math.exp(reranker_input.logprob), _MIN_CONFIDENCE), _MAX_CONFIDENCE)
        # A program that reasons may answer against the most likely first token.
        overrides_token = float(token_probabilities[0] < token_probabilities.max())
        features = {
            "own": is_program_answer,
            "own_and_sure": is_program_answer * confidence,
            "own_and_usual": is_program_answer * np.sqrt(wide_shares),
            "own_overruling": is_program_answer * overrides_token,
            "own_overruling_and_sure": is_program_answer * overrides_token * confidence,
            "first_token": np.log(token_probabilities + _SMOOTHING),
            "first_token_linear": token_probabilities,
            "first_token_if_usual": np.log(token_probabilities + _SMOOTHING) * (wide_shares > 0.1),
            "nearest": np.log(narrow_shares + _SMOOTHING),
            "near": np.log(wide_shares + _SMOOTHING),
            "near_linear": wide_shares,
            "frequency": np.log([self._answer_counts[answer] + 0.5 for answer in answers]),
            "offered": is_mentioned,
            "offered_where_usual": is_mentioned * votes.mention_rate,
        }
        # If two answers cover the similar questions, as for yes/no questions, each feature gets a second weight.
        binary_weight = np.sort(wide_shares)[-2:].sum() ** 2
        features |= {f"{name}_if_closed": values * binary_weight for name, values in features.items()}
        if self.image_index:
            features |= _compute_image_features(answers, votes.by_image)
        return features | {
            "own_log_odds": is_program_answer * math.log(confidence / (1 - confidence)),
            "first_token_root": np.sqrt(token_probabilities),
            "first_token_and_near": np.sqrt(token_probabilities * wide_shares),
            "among_first_tokens": (token_probabilities > 0).astype(float),
        }

    def _count_neighbor_votes(self, reranker_input: RerankerInput) -> _NeighborVotes:
        similarities = self._index.compute_similarities(reranker_input.question)[: len(self.labelled)]
        similarities[self._indices_by_image.get(reranker_input.image, [])] = 0
        ranking = np.argsort(-similarities, kind="stable")[:_WIDE_NEIGHBOR_COUNT]
        indices = ranking[similarities[ranking] > 0]
        neighbors = [self.labelled[index] for index in indices]
        weights = similarities[indices] ** _TEXT_SIMILARITY_EXPONENT
        mentions = [_mentions_answer(neighbor.question, neighbor.answer) for neighbor in neighbors]
        return _NeighborVotes(
            narrow=_compute_answer_shares(neighbors[:_NARROW_NEIGHBOR_COUNT], weights[:_NARROW_NEIGHBOR_COUNT]),
            wide=_compute_answer_shares(neighbors, weights),
            by_image=self._count_image_votes(reranker_input.images, similarities),
            mention_rate=float(np.dot(mentions, weights) / (weights.sum() or 1)),
        )

    def _count_image_votes(self, images: ImageGroup, text_similarities: NDArray[np.float64]) -> dict[str, float]:
        """Weight by the text too, since the answer to an unrelated question about a similar image is no evidence."""
        if self.image_index is None:
            return {}
        similarities = self.image_index.compute_similarities(images, [labeled.image for labeled in self.labelled])
        weights = np.exp(similarities / _IMAGE_TEMPERATURE) * text_similarities**_TEXT_SIMILARITY_EXPONENT
        ranking = np.argsort(-weights, kind="stable")[:_IMAGE_NEIGHBOR_COUNT]
        indices = ranking[weights[ranking] > 0]
        return _compute_answer_shares([self.labelled[index] for index in indices], weights[indices])

    @cached_property
    def _index(self) -> TfidfIndex:
        return TfidfIndex([labeled.question for labeled in self.labelled] or [""], _extract_features)

    @cached_property
    def _answer_counts(self) -> Counter[str]:
        return Counter(labeled.answer for labeled in self.labelled)

    @cached_property
    def _indices_by_image(self) -> dict[str, list[int]]:
        indices = defaultdict(list)
        for index, labeled in enumerate(self.labelled):
            indices[labeled.image].append(index)
        return indices

    @cached_property
    def _answers_by_prefix(self) -> dict[str, list[str]]:
        """Map each prefix to the training answers that start with it: an exact match first, then by frequency."""
        answers_by_prefix: dict[str, list[str]] = defaultdict(list)
        for answer, _ in self._answer_counts.most_common():
            for length in range(1, min(len(answer), _MAX_TOKEN_CHARACTERS) + 1):
                answers = answers_by_prefix[answer[:length]]
                answers.insert(0 if length == len(answer) else len(answers), answer)
        return answers_by_prefix


def _compute_answer_shares(neighbors: list[LabeledQuestion], weights: NDArray[np.float64]) -> dict[str, float]:
    shares: dict[str, float] = defaultdict(float)
    for neighbor, weight in zip(neighbors, weights / (weights.sum() or 1), strict=True):
        shares[neighbor.answer] += weight
    return shares


def _compute_image_features(answers: list[str], shares_by_answer: dict[str, float]) -> FeatureVectors:
    shares = np.array([shares_by_answer.get(answer, 0.0) for answer in answers])
    nearest_answer = next(iter(shares_by_answer), None)
    return {
        "image_nearest": np.array([answer == nearest_answer for answer in answers], float),
        "image_near": np.log(shares + _SMOOTHING),
        "image_near_linear": shares,
    }


def _compute_token_probabilities(answers: list[str], reranker_input: RerankerInput) -> list[float]:
    """Estimate the probability of each normalized answer from the first token's distribution.

    A token that is a whole choice counts for that choice only. Any other token counts for each answer whose first word
    it starts, and less for a shorter prefix, which may as well start another word.
    """
    choices = set(map(normalize_candidate, reranker_input.choices))
    probabilities = dict.fromkeys(answers, 0.0)
    for token, probability in reranker_input.first_token_probabilities.items():
        if normalize_candidate(token) in choices:
            probabilities[normalize_candidate(token)] += probability
            continue
        for answer in answers:
            first_word = answer.partition(" ")[0]
            if first_word and first_word.startswith(token):
                probabilities[answer] += probability * (len(token) / len(first_word)) ** 2
    return list(probabilities.values())


def _mentions_answer(question: str, answer: str) -> bool:
    return f" {answer} " in f" {' '.join(split_words(question.lower()))} "


def _extract_features(text: str) -> Iterator[Feature]:
    words = split_words(text.lower())
    yield from iterate_ngram_features(words, _MAX_NGRAM_LENGTH)
    for word in words:
        yield from iterate_character_features(word)
