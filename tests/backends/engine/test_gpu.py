"""The real FlashAttention kernel, which needs a GPU. The engine's other tests also use one if present, in float32."""

import pytest
import torch
from engines import QUESTIONS, build_request, create_engine, generate_concurrently, resolve_checkpoint
from tiny_models import VLM_BUILDERS, save_tiny_model

from hopscope.backends.engine.devices import move_to_model
from hopscope.backends.engine.flash_attention import create_flash_backend
from hopscope.backends.engine.model_loader import load_model

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a CUDA GPU")]
ARCHITECTURES = [
    "llava",
    "qwen2_vl",
    "qwen2_5_vl",
    "qwen3_vl",
    "gemma3",
    "internvl",
    "llava_onevision",
    "qwen3",
    "mistral",
]


def compute_reference_logprobs(checkpoint, requests, completions):
    """Score each completion's tokens with one forward pass of the unmodified transformers model."""
    model, processor = load_model(checkpoint)
    logprobs = []
    for request, completion in zip(requests, completions, strict=True):
        token_ids = [token.id for token in completion.tokens]
        inputs = processor.build_tensors(request)
        attention_mask = inputs.pop("attention_mask")
        for name, values in inputs.items():
            if values.shape == attention_mask.shape:
                inputs[name] = torch.cat([values, torch.tensor([token_ids]) * (name == "input_ids")], 1)
        with torch.inference_mode():
            logits = model(**move_to_model(inputs, model)).logits[0, -len(token_ids) - 1 : -1]
        logprobs.append(logits.float().log_softmax(-1)[range(len(token_ids)), token_ids].cpu())
    return torch.cat(logprobs)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_16_bit_error_is_comparable_to_that_of_transformers(architecture, dtype, tmp_path, images):
    directory = save_tiny_model(architecture, tmp_path)
    image_sets = [images[:1], images[1:2], images[1:]] if architecture in VLM_BUILDERS else [[]]
    prompts = ["Look closely. " * 8 + question for question in QUESTIONS]
    requests = [build_request(*image_set, prompt) for image_set in image_sets for prompt in prompts]
    checkpoint = resolve_checkpoint(directory, dtype=dtype)
    engine = create_engine(checkpoint)
    completions = generate_concurrently(engine, requests)
    assert engine.decoder.model_runner.create_attention_backend is create_flash_backend

    engine_logprobs = torch.tensor([token.logprob for completion in completions for token in completion.tokens])
    float32_logprobs = compute_reference_logprobs(resolve_checkpoint(directory), requests, completions)
    transformers_logprobs = compute_reference_logprobs(checkpoint, requests, completions)
    engine_error = (engine_logprobs - float32_logprobs).abs().mean()
    assert engine_error < 2 * (transformers_logprobs - float32_logprobs).abs().mean()
