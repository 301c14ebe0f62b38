"""Helpers that build local engines and requests, and compute reference outputs with transformers' `generate`."""

from concurrent.futures import ThreadPoolExecutor

import torch

from hopscope.backends.checkpoint import Checkpoint, list_model_files
from hopscope.backends.engine.local_engine import LocalEngine
from hopscope.backends.engine.model_loader import load_model
from hopscope.backends.generation import GenerationRequest
from hopscope.config import EngineSettings, ModelSettings

QUESTIONS = ["What is this?", "What is this made of?", "Describe the picture in detail.", "Is it day?"]


def resolve_checkpoint(model, **settings):
    """Resolve a hub id or directory, in float32 unless `settings` name a dtype."""
    return Checkpoint.resolve(ModelSettings(model=str(model), **{"dtype": "float32"} | settings))


def create_engine(checkpoint, **settings):
    """Create an engine whose response cache is off unless `settings` give it a size."""
    return LocalEngine(checkpoint, EngineSettings(**{"response_cache_mb": 0} | settings))


def build_request(*parts, system=None, prefill=None, **options):
    """Build a request whose user turn has `parts`, for 10 tokens unless `options` say otherwise."""
    turns = [("user", parts)]
    if system:
        turns.insert(0, ("system", (system,)))
    if prefill:
        turns.append(("assistant", (prefill,)))
    return GenerationRequest(tuple(turns), **{"max_tokens": 10} | options)


def link_model(source, directory, chat_template):
    """Fill `directory` with links to the files of the model in `source`, but with another chat template."""
    directory.mkdir(exist_ok=True)
    for file in list_model_files(source):
        if file.stem != "chat_template":
            (directory / file.name).symlink_to(file.resolve())
    (directory / "chat_template.jinja").write_text(chat_template)
    return directory


def generate_concurrently(engine, requests):
    """Submit all `requests` at once, and return their completions."""
    with ThreadPoolExecutor(len(requests)) as pool:
        return list(pool.map(engine.generate_cached, requests))


def generate_token_ids(engine, requests):
    """Submit all `requests` at once, and return the token ids of each completion."""
    return [[token.id for token in completion.tokens] for completion in generate_concurrently(engine, requests)]


def generate_reference_ids(checkpoint, requests, **processor_options):
    """Return the greedy token ids of each request, with no engine code between the processor and `generate`."""
    model, prompt_processor = load_model(checkpoint)
    all_token_ids = []
    for request in requests:
        inputs = _build_reference_inputs(model, prompt_processor.hf_processor, request, processor_options)
        output = model.generate(**inputs.to(model.device), do_sample=False, max_new_tokens=request.max_tokens)[0]
        prompt_length = 1 if model.config.is_encoder_decoder else inputs["input_ids"].shape[1]
        all_token_ids.append(output[prompt_length:].tolist())
    return all_token_ids


def _build_reference_inputs(model, processor, request, processor_options):
    images = [image.load() for image in request.images]
    last_text = request.turns[-1][1][-1]
    if model.config.model_type == "blip-2":  # its processor writes the query tokens of only one image
        inputs = processor(images, last_text, return_tensors="pt")
        for name in ("input_ids", "attention_mask"):
            query_tokens = inputs[name][:, : processor.num_query_tokens]
            inputs[name] = torch.cat([query_tokens] * (len(images) - 1) + [inputs[name]], 1)
        return inputs
    if hasattr(processor, "image_processor"):
        messages = [{"role": role, "content": list(map(_convert_part, parts))} for role, parts in request.turns]
        text = processor.apply_chat_template(messages, add_generation_prompt=True)
        return processor(text=[text], images=[images] if images else None, return_tensors="pt", **processor_options)
    if processor.chat_template:
        messages = [{"role": role, "content": parts[0]} for role, parts in request.turns]
        return processor.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
    return processor(last_text, return_tensors="pt")


def _convert_part(part):
    return {"type": "text", "text": part} if isinstance(part, str) else {"type": "image"}
