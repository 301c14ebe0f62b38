"""`Nearest`: retrieve the demos that are most similar to a call's inputs, by image, and by English syntax and words."""

from collections.abc import Iterator

from hopscope.heuristics.english.delexicalization import delexicalize
from hopscope.predict.demo_pool import DemoPool
from hopscope.predict.tfidf import Feature, iterate_character_features, iterate_ngram_features
from hopscope.tasks.stemming import split_words

_MAX_NGRAM_LENGTH = 4


class Nearest(DemoPool):
    """A pool of `demos`, of which each call is shown the `count` that are most similar in the input fields `by`.

    Fields that hold images are compared by the embeddings of the config's `image_encoder`, and the others as text. A
    call never retrieves a demo that has one of its own images. `order` is "nearest_last" or "nearest_first".

    Example:
        >>> pool = [{"caption": "a yak pulling a sled", "animal": "yak"}]
        >>> Predictor("caption -> animal", role="llm", nearest=Nearest(pool, count=4, by=["caption"]))
    """

    @staticmethod
    def extract_features(text: str) -> Iterator[Feature]:
        """Yield n-grams of the delexicalized text, since syntax predicts the output better than topic; then words."""
        yield from iterate_ngram_features(delexicalize(text), _MAX_NGRAM_LENGTH)
        for word in split_words(text.lower()):
            yield "word", word
            yield from iterate_character_features(word)
