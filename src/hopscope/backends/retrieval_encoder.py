"""Embed images for retrieval with a small local model, in batches across threads, and cache the embeddings on disk."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from hopscope.backends.checkpoint import Checkpoint
from hopscope.backends.concurrency import MODEL_LOCK, raise_if_stopped
from hopscope.backends.disk_cache import DiskCache, compute_fingerprint
from hopscope.backends.dry_run import get_dry_run
from hopscope.config import ImageEncoderSettings, ModelSettings, get_cache_directory
from hopscope.data.image_loader import LazyImage
from hopscope.errors import ImageError

Embeddings = NDArray[np.float32]

_BATCH_SIZE = 16
_CACHE_SIZE_MB = 512
_DECODED_EDGE = 512  # at least the input resolution of common encoders


class RetrievalEncoder:
    """An image encoder that is downloaded at its first use, and loaded at the first cache miss.

    Args:
        settings: The model and its device.
    """

    def __init__(self, settings: ImageEncoderSettings) -> None:
        self._settings = settings
        self._lock = threading.Lock()
        self._pending: dict[LazyImage, Future[Embeddings]] = {}  # in order of arrival
        # torch keeps a thread pool and kernel caches for each calling thread, so all inference runs on one.
        self._executor = ThreadPoolExecutor(1, thread_name_prefix="hopscope-retrieval")

    def get_revision(self) -> str:
        """Return the hub commit or the hash of the weights. Embeddings of different revisions are not comparable."""
        return "simulated" if get_dry_run() else self._checkpoint.revision

    def embed_images(self, images: Sequence[LazyImage]) -> Embeddings:
        """Embed images. The cache misses of concurrent callers are batched, and equal images are computed once.

        Args:
            images: At least one image.

        Returns:
            One row for each image. A dry run loads no model, and derives the rows from the images' digests.

        Raises:
            ImageError: An image can't be decoded.
            ModelError: The model is unavailable, or is no image encoder.
        """
        if get_dry_run():
            return np.array([list(bytes.fromhex(image.digest)) for image in images], np.float32)
        embeddings = []
        for start in range(0, len(images), _BATCH_SIZE):  # a long queue would delay an error, a stop and the exit
            raise_if_stopped()
            futures = [self._request_embedding(image) for image in images[start : start + _BATCH_SIZE]]
            embeddings += [future.result() for future in futures]
        return np.stack(embeddings)

    def _request_embedding(self, image: LazyImage) -> Future[Embeddings]:
        future: Future[Embeddings] = Future()
        with self._lock:
            if image in self._pending:
                return self._pending[image]
            cached = self._cache.get(self._get_cache_key(image))
            if cached:
                future.set_result(np.frombuffer(cached, np.float32))
                return future
            self._pending[image] = future
        self._executor.submit(self._run_next_batch)
        return future

    def _run_next_batch(self) -> None:
        """Resolve the oldest pending futures. An image that can't be decoded fails only its own."""
        with self._lock:
            batch = dict(islice(self._pending.items(), _BATCH_SIZE))
        try:
            decoded_images = {}
            for image, future in batch.items():
                try:
                    decoded_images[image] = image.load(_DECODED_EDGE)
                except ImageError as error:
                    future.set_exception(error)
            if not decoded_images:
                return
            with MODEL_LOCK:
                embeddings = self._compute_embeddings(list(decoded_images.values()))
            for image, embedding in zip(decoded_images, embeddings, strict=True):
                self._cache.put(self._get_cache_key(image), embedding.tobytes())
                batch[image].set_result(embedding)
        except Exception as error:
            for future in batch.values():
                if not future.done():
                    future.set_exception(error)
        finally:
            with self._lock:
                for image in batch:
                    del self._pending[image]

    def _get_cache_key(self, image: LazyImage) -> str:
        return compute_fingerprint(self._checkpoint_key, image.digest)

    @cached_property
    def _cache(self) -> DiskCache:
        return DiskCache("retrieval-embeddings", _CACHE_SIZE_MB)

    @cached_property
    def _checkpoint(self) -> Checkpoint:
        return Checkpoint.resolve(ModelSettings(**self._settings.model_dump(), dtype="float32"))

    @cached_property
    def _checkpoint_key(self) -> str:
        return self._checkpoint.compute_cache_key()

    @cached_property
    def _compute_embeddings(self) -> Callable[[list[Image.Image]], Embeddings]:
        from hopscope.backends.engine.retrieval_model import RetrievalModel  # imports torch

        with self._checkpoint.wrap_load_errors(" as an image encoder"):
            return RetrievalModel(self._checkpoint).compute_embeddings


def get_retrieval_encoder(settings: ImageEncoderSettings) -> RetrievalEncoder:
    """Return the encoder with these `settings`, which all configs that have them share."""
    return _get_shared_encoder(settings, get_cache_directory())


@lru_cache(maxsize=2)
def _get_shared_encoder(settings: ImageEncoderSettings, _cache_directory: Path) -> RetrievalEncoder:
    return RetrievalEncoder(settings)
