"""Run a transformers image encoder, such as DINOv2, ViT, CLIP or SigLIP, to get one vector for each image."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from transformers import AutoImageProcessor, AutoModel

from hopscope.backends.checkpoint import Checkpoint


class RetrievalModel:
    """The weights and image processor of an image encoder.

    Args:
        checkpoint: The model directory and the device.
    """

    def __init__(self, checkpoint: Checkpoint) -> None:
        options = {"local_files_only": True, "trust_remote_code": False}
        self._processor = AutoImageProcessor.from_pretrained(checkpoint.path, **options)
        model, loading_info = AutoModel.from_pretrained(
            checkpoint.path, dtype=torch.float32, use_safetensors=True, output_loading_info=True, **options
        )
        self._model = model.to(checkpoint.device).eval()
        # A classifier's checkpoint has no weights for the pooler, which is then initialized at random.
        self._has_trained_pooler = not any("pooler" in name for name in loading_info["missing_keys"])

    @torch.inference_mode()
    def compute_embeddings(self, images: Sequence[Image.Image]) -> NDArray[np.float32]:
        """Return one row for each of `images`. Each is scaled to a square, since a center crop would drop content."""
        squares = [image.resize((min(image.size),) * 2) for image in images]
        inputs = self._processor(images=squares, do_center_crop=False, return_tensors="pt").to(self._model.device)
        output = getattr(self._model, "get_image_features", self._model)(**inputs)
        embeddings = output.pooler_output if self._has_trained_pooler else output.last_hidden_state[:, 0]
        return embeddings.flatten(1).cpu().numpy()
