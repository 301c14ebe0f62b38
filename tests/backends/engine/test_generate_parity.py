"""Both decoders produce the greedy tokens of transformers' `generate`, on real models and on each architecture."""

import pytest
from engines import (
    QUESTIONS,
    build_request,
    create_engine,
    generate_reference_ids,
    generate_token_ids,
    resolve_checkpoint,
)
from support import SMALL_LLM, SMALL_VLM
from tiny_models import VLM_BUILDERS, save_tiny_model

from hopscope.backends.engine.continuous_batching import ContinuousBatchingDecoder
from hopscope.backends.engine.generate_decoder import GenerateDecoder

pytestmark = pytest.mark.slow
DECODER_CLASSES = {
    "llava": ContinuousBatchingDecoder,
    "qwen2_vl": ContinuousBatchingDecoder,
    "qwen2_5_vl": ContinuousBatchingDecoder,
    "qwen3_vl": ContinuousBatchingDecoder,
    "gemma3": ContinuousBatchingDecoder,
    "internvl": ContinuousBatchingDecoder,
    "llava_onevision": ContinuousBatchingDecoder,
    "smolvlm2": ContinuousBatchingDecoder,
    "qwen3_5": GenerateDecoder,
    "blip2": GenerateDecoder,
    "phi4_multimodal": GenerateDecoder,
    "qwen3": ContinuousBatchingDecoder,
    "gpt2": ContinuousBatchingDecoder,
    "mistral": ContinuousBatchingDecoder,
    "granite": GenerateDecoder,
}


def test_real_vlm_matches_generate_at_any_batch_size_and_order(images):
    checkpoint = resolve_checkpoint(SMALL_VLM, image_size=512)
    requests = [
        build_request(images[0], QUESTIONS[1]),
        build_request(images[0], QUESTIONS[2]),
        build_request(images[1], QUESTIONS[2]),
        build_request("Name a fruit."),
        build_request("Is ", images[0], " the same as ", images[1], "?", system="You compare photographs."),
    ]
    expected = generate_reference_ids(checkpoint, requests, size={"longest_edge": 512})
    batched_engine = create_engine(checkpoint, step_tokens=100)
    assert generate_token_ids(batched_engine, requests[::-1]) == expected[::-1]
    assert isinstance(batched_engine.decoder, ContinuousBatchingDecoder)
    sequential_engine = create_engine(checkpoint)
    assert [generate_token_ids(sequential_engine, [request])[0] for request in requests] == expected


@pytest.mark.parametrize(
    ("model", "decoder_class"), [(SMALL_LLM, ContinuousBatchingDecoder), ("google/flan-t5-small", GenerateDecoder)]
)
def test_real_text_model_matches_generate(model, decoder_class):
    checkpoint = resolve_checkpoint(model)
    requests = [build_request(question) for question in QUESTIONS]
    engine = create_engine(checkpoint)
    assert generate_token_ids(engine, requests) == generate_reference_ids(checkpoint, requests)
    assert isinstance(engine.decoder, decoder_class)


@pytest.mark.parametrize("architecture", [name for name in DECODER_CLASSES if name not in VLM_BUILDERS])
def test_text_architecture_matches_generate(architecture, tmp_path):
    checkpoint = resolve_checkpoint(save_tiny_model(architecture, tmp_path))
    requests = [build_request(question) for question in QUESTIONS]
    requests.append(build_request("Hi", system="Be brief."))
    engine = create_engine(checkpoint, step_tokens=37)
    assert generate_token_ids(engine, requests) == generate_reference_ids(checkpoint, requests)
    assert isinstance(engine.decoder, DECODER_CLASSES[architecture])


@pytest.mark.parametrize("architecture", VLM_BUILDERS)
def test_vlm_architecture_matches_generate_at_the_processors_resolution(architecture, tmp_path, images, monkeypatch):
    checkpoint = resolve_checkpoint(save_tiny_model(architecture, tmp_path))
    cat, coffee, square = images
    image_sets = [(cat,), (square,), (square, coffee)]
    requests = [build_request(*image_set, question) for question in QUESTIONS[:3] for image_set in image_sets]
    if architecture != "blip2":  # which takes all images before the text
        requests.append(build_request("Is A.\n", cat, "\nor B. ", coffee, " a cat?", system="Be brief."))
        requests.append(build_request("What is ", square))
    expected = generate_reference_ids(checkpoint, requests)
    assert expected[0] != expected[1], "the image must affect the completion"
    engine = create_engine(checkpoint, step_tokens=37)
    assert generate_token_ids(engine, requests) == expected
    assert isinstance(engine.decoder, DECODER_CLASSES[architecture])

    if architecture != "phi4_multimodal":  # which accepts no cached embeddings
        monkeypatch.setattr(engine.decoder.model.get_encoder(modality="image"), "forward", None)
    assert generate_token_ids(engine, [*requests, build_request("No image")])[:-1] == expected
