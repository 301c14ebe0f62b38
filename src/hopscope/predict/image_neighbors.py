"""`ImageIndex`: the embeddings of a reranker's training images, which a saved program stores in place of the images."""

import base64
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, model_validator

from hopscope.backends.dry_run import get_dry_run
from hopscope.errors import ModelError
from hopscope.predict.image_similarity import (
    SAME_IMAGE_SIMILARITY,
    ImageGroup,
    embed_image_groups,
    get_embedding_provider,
)

_STORED_DTYPE = np.dtype("<f2")


class ImageIndex(BaseModel):
    """Unit vectors of images, by the key that `LabeledQuestion.image` holds.

    Attributes:
        encoder_revision: The revision of the image encoder that computed them.
        embeddings: Each vector as base64 of little-endian float16 values.
    """

    model_config = ConfigDict(extra="forbid")

    encoder_revision: str
    embeddings: dict[str, str] = Field(min_length=1)

    @classmethod
    def from_images(cls, images_by_key: Mapping[str, ImageGroup]) -> Self:
        """Embed each group in `images_by_key` with the active config's image encoder."""
        vectors = embed_image_groups(list(images_by_key.values())).astype(_STORED_DTYPE)
        encoded_vectors = [base64.b64encode(vector.tobytes()).decode() for vector in vectors]
        embeddings = dict(zip(images_by_key, encoded_vectors, strict=True))
        return cls(encoder_revision=get_embedding_provider().get_revision(), embeddings=embeddings)

    def validate_encoder(self) -> None:
        """Raise `ModelError` unless the active config's image encoder is the one that built the index."""
        revision = get_embedding_provider().get_revision()
        if revision != self.encoder_revision and not get_dry_run():
            raise ModelError(
                f"the answer reranker was fitted with the image encoder of revision {self.encoder_revision}, but the "
                f"config's is {revision}; set image_encoder.model and image_encoder.revision as they were for tuning"
            )

    def compute_similarities(self, images: ImageGroup, keys: Sequence[str]) -> NDArray[np.float64]:
        """Compare a question's images with the stored ones.

        Args:
            images: The question's images.
            keys: The keys to compare them with.

        Returns:
            The cosine similarity for each key, or -inf if the key has no embedding or has these very images.
        """
        if not images or get_dry_run():
            return np.full(len(keys), -np.inf)
        self.validate_encoder()
        similarities = self._matrix @ embed_image_groups([images])[0]
        similarities[similarities >= SAME_IMAGE_SIMILARITY] = -np.inf
        similarity_by_key = dict(zip(self.embeddings, similarities.tolist(), strict=True))
        return np.array([similarity_by_key.get(key, -np.inf) for key in keys])

    @model_validator(mode="after")
    def _validate_embeddings(self) -> Self:
        vectors = self._decode_vectors()
        if len({len(vector) for vector in vectors}) > 1 or not all(map(_is_valid_vector, vectors)):
            raise ValueError("`embeddings` must be finite, nonzero float16 vectors of one length")
        return self

    def _decode_vectors(self) -> list[NDArray[np.float16]]:
        return [
            np.frombuffer(base64.b64decode(text, validate=True), _STORED_DTYPE) for text in self.embeddings.values()
        ]

    @cached_property
    def _matrix(self) -> NDArray[np.float64]:
        matrix = np.array(self._decode_vectors(), np.float64)
        return matrix / np.linalg.norm(matrix, axis=1, keepdims=True)  # float16 has changed their lengths


def _is_valid_vector(vector: NDArray[np.float16]) -> bool:
    return bool(vector.any() and np.isfinite(vector).all())
