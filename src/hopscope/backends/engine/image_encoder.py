"""Run the vision encoder once per image, and cache its embeddings in memory and on disk.

A thread pool reads, decodes and preprocesses upcoming images while the model runs.
"""

from collections import OrderedDict
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple
from weakref import WeakSet

import safetensors.torch
import torch

from hopscope.backends.disk_cache import DiskCache, compute_fingerprint
from hopscope.backends.engine.devices import move_to_model
from hopscope.backends.engine.prompt_processor import PromptProcessor, is_per_token_input
from hopscope.data.image_loader import MAX_DECODER_THREADS, LazyImage, create_probe_image

Tensors = dict[str, torch.Tensor]
# Both are limited by bytes too: a full-resolution page has about 100 MB of pixel values, and up to as much embeddings.
_MAX_PREFETCHED_IMAGES = max(16, 4 * MAX_DECODER_THREADS)
_MAX_CACHED_IMAGES = 32 + _MAX_PREFETCHED_IMAGES
DEFAULT_IMAGE_MEMORY_BYTES = 3 * 2**29
_INITIAL_PREFETCHED_IMAGES = 2  # until the size of an image is known
_PREPROCESSING_POOL = ThreadPoolExecutor(MAX_DECODER_THREADS, thread_name_prefix="hopscope-images")
_preprocessing_futures: WeakSet[Future[Tensors]] = WeakSet()


class ImageInput(NamedTuple):
    """An image of a prompt.

    Attributes:
        is_multi_image: Whether the prompt has other images, if that changes its encoding. LLaVA-OneVision splits an
            image into tiles only when it is alone.
    """

    image: LazyImage
    is_multi_image: bool = False


@dataclass(eq=False)
class EncodedImage:
    """The vision encoder's output for one image.

    Attributes:
        token_ids: The tokens that replace its placeholder, with the model's image token for each embedding.
        embeddings: Shape (image tokens, levels, hidden size). Level 0 is the input embedding. The others are added in
            later layers, as in Qwen3-VL's DeepStack.
        position_offsets: For multimodal RoPE, each image token's offset on each position axis.
    """

    token_ids: torch.Tensor
    embeddings: torch.Tensor
    position_offsets: torch.Tensor | None = None

    @cached_property
    def position_count(self) -> int | None:
        """The number of positions that the image occupies under multimodal RoPE."""
        return None if self.position_offsets is None else int(self.position_offsets.max()) + 1


class ImageEncoder:
    """Encodes images for one model. Only one thread at a time may use it.

    Args:
        model: A transformers model with `get_image_features`.
        processor: Its prompt processor.
        disk_cache: The cache of embeddings.
        model_key: It identifies the weights, dtype and image resolution in `disk_cache`.
        memory_bytes: A third of it holds prefetched pixels, and the rest holds embeddings.
    """

    def __init__(
        self,
        model: Any,
        processor: PromptProcessor,
        disk_cache: DiskCache,
        model_key: str,
        memory_bytes: int = DEFAULT_IMAGE_MEMORY_BYTES,
    ) -> None:
        self.get_rope_index = getattr(model.base_model, "get_rope_index", None)
        self.image_token_id = getattr(model.config, "image_token_id", None)
        self._model = model
        self._processor = processor
        self._disk_cache = disk_cache
        self._model_key = model_key
        # Each future gives the processor's output or, on a disk cache hit, the fields of an `EncodedImage`.
        self._prefetched: dict[ImageInput, Future[Tensors]] = {}
        self._encoded: OrderedDict[ImageInput, EncodedImage] = OrderedDict()  # least recently used first
        self._max_batch_size = _MAX_PREFETCHED_IMAGES
        self._max_input_bytes = 0
        self._max_prefetched_bytes = memory_bytes // 3
        self._max_cached_bytes = memory_bytes - self._max_prefetched_bytes

    def build_image_inputs(self, images: Sequence[LazyImage]) -> list[ImageInput]:
        """Return an `ImageInput` for each of `images`, which are all the images of one prompt."""
        is_multi_image = len(images) > 1 and self._depends_on_image_count
        return [ImageInput(image, is_multi_image) for image in images]

    def prefetch_images(self, upcoming: Iterable[ImageInput]) -> None:
        """Start preprocessing the first of `upcoming`, as many as the prefetch limits allow."""
        limit = _INITIAL_PREFETCHED_IMAGES
        if self._max_input_bytes:
            limit = max(1, min(self._max_prefetched_bytes // self._max_input_bytes, _MAX_PREFETCHED_IMAGES))
        for image_input in upcoming:
            if len(self._prefetched) >= limit:
                return
            self._start_preprocessing(image_input)

    def discard_prefetched(self) -> None:
        """Drop the prefetched images, once no request is waiting for them."""
        self._prefetched.clear()

    def poll_images(self, image_inputs: Sequence[ImageInput]) -> bool:
        """Start preprocessing `image_inputs` if needed, and return whether it has finished for all of them."""
        for image_input in image_inputs:
            self._start_preprocessing(image_input)
        return all(item in self._encoded or self._prefetched[item].done() for item in image_inputs)

    def is_in_memory(self, image_input: ImageInput) -> bool:
        """Return whether `encode_image` would return without reading or computing anything."""
        return image_input in self._encoded

    def encode_image(self, image_input: ImageInput, token_budget: int = 0) -> EncodedImage:
        """Return an image's embeddings, from a cache or the vision encoder.

        Args:
            image_input: The image.
            token_budget: Prefetched images of the same shape join the encoder's batch while all their tokens fit in it.

        Returns:
            The encoded image.

        Raises:
            ImageError: If the image can't be decoded or preprocessed.
        """
        if image_input not in self._encoded:
            self._start_preprocessing(image_input)
            tensors = self._prefetched.pop(image_input).result()
            if "embeddings" in tensors:
                self._encoded[image_input] = EncodedImage(**tensors)
            else:
                self._encode_with_prefetched(image_input, tensors, token_budget)
            self._encoded.move_to_end(image_input)
            self._evict_encoded()
        self._encoded.move_to_end(image_input)
        return self._encoded[image_input]

    @cached_property
    def _depends_on_image_count(self) -> bool:
        single = self._processor.process_images([create_probe_image()])
        pair = self._processor.process_images([create_probe_image()] * 2)
        return self._count_image_tokens(pair) != 2 * self._count_image_tokens(single)

    def _count_image_tokens(self, inputs: Tensors) -> int:
        return inputs["input_ids"][0].tolist().count(self.image_token_id)

    def _evict_encoded(self) -> None:
        total_bytes = sum(image.embeddings.nbytes for image in self._encoded.values())
        while len(self._encoded) > _MAX_CACHED_IMAGES or (
            total_bytes > self._max_cached_bytes and len(self._encoded) > 1
        ):
            _, evicted = self._encoded.popitem(last=False)
            total_bytes -= evicted.embeddings.nbytes

    def _start_preprocessing(self, image_input: ImageInput) -> None:
        if image_input not in self._encoded and image_input not in self._prefetched:
            future = _PREPROCESSING_POOL.submit(self._preprocess_image, image_input)
            self._prefetched[image_input] = future
            _preprocessing_futures.add(future)

    def _compute_cache_key(self, image_input: ImageInput) -> str:
        return compute_fingerprint(self._model_key, image_input.image.digest, "embeddings", image_input.is_multi_image)

    def _preprocess_image(self, image_input: ImageInput) -> Tensors:
        cached = self._disk_cache.get(self._compute_cache_key(image_input))
        if cached is not None:
            tensors = safetensors.torch.load(cached)
        else:  # a second copy makes the processor treat it as part of a multi-image prompt
            tensors = self._processor.process_images([image_input.image] * (2 if image_input.is_multi_image else 1))
        self._max_input_bytes = max(self._max_input_bytes, sum(tensor.nbytes for tensor in tensors.values()))
        return tensors

    def _encode_with_prefetched(self, image_input: ImageInput, inputs: Tensors, token_budget: int) -> None:
        batch = {image_input: inputs}
        token_count = inputs["input_ids"].numel()
        for other_input, future in list(self._prefetched.items()):
            if (
                not future.done()
                or future.exception()
                or _get_pixel_shapes(future.result()) != _get_pixel_shapes(inputs)
            ):
                continue
            token_count += future.result()["input_ids"].numel()
            if token_count > token_budget or len(batch) >= self._max_batch_size:
                break
            batch[other_input] = self._prefetched.pop(other_input).result()
        if len(batch) > 1:
            with suppress(Exception):  # out of memory, or an error that another image of the batch caused
                self._encode_batch(batch)
                return
            self._max_batch_size = len(batch) // 2
        self._encode_batch({image_input: inputs})

    def _encode_batch(self, batch: dict[ImageInput, Tensors]) -> None:
        rows = list(batch.values())
        pixels = {name: rows[0][name] for name in _get_pixel_shapes(rows[0])}
        if len(rows) > 1:  # for one row, `cat` would only copy a page's pixels
            pixels = {name: torch.cat([row[name] for row in rows]) for name in pixels}
        with torch.no_grad():
            output = self._model.get_image_features(**move_to_model(pixels, self._model), return_dict=True)
        levels = [output.pooler_output, *(output.get("deepstack_features") or ())]
        embeddings = torch.stack([_flatten_features(level).to(self._model.device) for level in levels], 1)
        if embeddings.is_mps:  # the disk cache's thread must not use MPS
            embeddings = embeddings.cpu()
        token_counts = [self._count_image_tokens(row) for row in rows]
        for (image_input, inputs), image_embeddings in zip(batch.items(), embeddings.split(token_counts), strict=True):
            tensors = {"token_ids": inputs["input_ids"][0], "embeddings": image_embeddings}
            if image_input.is_multi_image:  # drop the second copy
                tensors = {name: value[: len(value) // 2] for name, value in tensors.items()}
            if self.get_rope_index:
                tensors["position_offsets"] = self.get_rope_index(**inputs)[0][:, 0].T.contiguous()
            self._encoded[image_input] = EncodedImage(**tensors)
            self._disk_cache.put(self._compute_cache_key(image_input), partial(_serialize_tensors, tensors))


def wait_for_preprocessing() -> None:
    """Block until no image is being preprocessed. Loading a model changes torch's default dtype, which that uses."""
    wait(list(_preprocessing_futures))


def _get_pixel_shapes(inputs: Tensors) -> dict[str, torch.Size]:
    """Return the shape of each image input without its first dimension. Inputs with equal shapes can be batched."""
    return {name: value.shape[1:] for name, value in inputs.items() if not is_per_token_input(name)}


def _flatten_features(features: torch.Tensor | Sequence[torch.Tensor]) -> torch.Tensor:
    parts = [features] if isinstance(features, torch.Tensor) else features
    return torch.cat([part.reshape(-1, part.shape[-1]) for part in parts])


def _serialize_tensors(tensors: Tensors) -> bytes:
    return safetensors.torch.save({name: value.cpu() for name, value in tensors.items()})
