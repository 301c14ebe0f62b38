"""A TF-IDF index over short texts, for retrieving similar demos and similar labeled questions."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray

FeatureKind = Literal["ngram", "word", "characters"]
Feature = tuple[FeatureKind, str]

# Character trigrams have a low weight: they only serve unknown words, and scripts without spaces.
_WEIGHT_BY_KIND: dict[FeatureKind, float] = {"ngram": 1.0, "word": 0.5, "characters": 0.1}
_SIMILARITY_DIGITS = 9  # rounding makes equal documents tie, whatever the order of summation


class TfidfIndex:
    """Binary TF-IDF vectors, in which each kind of feature has its own weight.

    Args:
        texts: The documents. At least one must have a feature.
        extract_features: Maps a document or a query to its features.
    """

    def __init__(self, texts: Sequence[str], extract_features: Callable[[str], Iterable[Feature]]) -> None:
        # scikit-learn is slow to import, and most programs never retrieve.
        from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer

        self._vectorizer = CountVectorizer(analyzer=extract_features, binary=True)
        counts = self._vectorizer.fit_transform(texts)
        vocabulary = self._vectorizer.vocabulary_
        kind_weights = [_WEIGHT_BY_KIND[kind] for kind, _ in sorted(vocabulary, key=vocabulary.get)]
        transformer = TfidfTransformer(smooth_idf=False).fit(counts)
        # scikit-learn's IDF is 1 + ln(N / df). Saved rerankers were fitted with ln(1 + N / df).
        transformer.idf_ = np.log1p(np.exp(transformer.idf_ - 1)) * kind_weights
        # The query's IDF factor is applied here once, so that a query needs only its counts.
        self._documents_by_feature = transformer.transform(counts).multiply(transformer.idf_).T.tocsr()

    def compute_similarities(self, text: str) -> NDArray[np.float64]:
        """Return a score for each document, in order, that is proportional to its cosine similarity with `text`."""
        similarities = self._vectorizer.transform([text]) @ self._documents_by_feature
        return similarities.toarray()[0].round(_SIMILARITY_DIGITS)


def iterate_ngrams(tokens: Sequence[str], max_length: int) -> Iterator[Sequence[str]]:
    """Yield each run of up to `max_length` consecutive tokens, shortest first."""
    for length in range(1, max_length + 1):
        for end in range(length, len(tokens) + 1):
            yield tokens[end - length : end]


def iterate_ngram_features(tokens: Sequence[str], max_length: int) -> Iterator[Feature]:
    """Yield the n-grams of `tokens`, with markers for the start and the end of the text."""
    for ngram in iterate_ngrams(["^", *tokens, "$"], max_length):
        yield "ngram", " ".join(ngram)


def iterate_character_features(word: str) -> Iterator[Feature]:
    """Yield the character trigrams of `word`, with markers for its start and its end."""
    padded = f"^{word}$"
    for start in range(len(word)):
        yield "characters", padded[start : start + 3]
