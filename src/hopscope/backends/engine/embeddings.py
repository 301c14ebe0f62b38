"""Compute the cosine similarity of texts with a sentence-embedding model."""

from collections.abc import Sequence

import torch
import transformers

from hopscope.backends.checkpoint import Checkpoint
from hopscope.backends.concurrency import MODEL_LOCK
from hopscope.backends.engine.model_loader import load_weights

_BATCH_SIZE = 256


def compute_similarities(checkpoint: Checkpoint, text: str, candidates: Sequence[str]) -> dict[str, float]:
    """Compare mean-pooled token embeddings. The model is loaded for this call only.

    Args:
        checkpoint: An encoder model.
        text: The query.
        candidates: The texts to compare with it.

    Returns:
        The cosine similarity of each candidate to `text`.
    """
    with MODEL_LOCK, torch.inference_mode():
        with checkpoint.wrap_load_errors(" as an embedder"):
            model = load_weights(transformers.AutoModel, checkpoint)
            tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint.path, trust_remote_code=False)
        texts = [text, *candidates]
        pooled_batches = []
        for start in range(0, len(texts), _BATCH_SIZE):
            inputs = tokenizer(texts[start : start + _BATCH_SIZE], padding=True, truncation=True, return_tensors="pt")
            inputs = inputs.to(model.device)
            hidden_states = model(**inputs).last_hidden_state.float()
            pooled_batches.append((hidden_states * inputs["attention_mask"][..., None]).sum(1))  # cosine ignores scale
        embeddings = torch.cat(pooled_batches)
        return dict(zip(candidates, torch.cosine_similarity(embeddings[:1], embeddings[1:]).tolist(), strict=True))
