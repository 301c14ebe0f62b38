"""Vision-language models with random weights. They need no download, and cost as much to run as the real ones."""

import itertools
import json
import string

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

import hopscope

COMPLETION_TOKENS = 3  # about the length of a real model's short answer
TINY_LAYERS = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
TINY_TEXT_CONFIG = TINY_LAYERS | {"num_key_value_heads": 2, "head_dim": 8}
CHAT_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{% for p in m.content %}"
    "{{ p.text if p.type == 'text' else '<|vision_start|><image><|vision_end|>' }}{% endfor %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
SPECIAL_TOKENS = ["<|im_end|>", "<|im_start|>", "<|vision_start|>", "<|vision_end|>", "<image>"]


def build_short_direct():
    """Return `direct` with completions of `COMPLETION_TOKENS` tokens, since a random model never stops by itself."""
    program = hopscope.Direct()
    program.predict.config["max_tokens"] = COMPLETION_TOKENS
    return program


def train_tokenizer(questions, vocabulary_size):
    """Train a BPE tokenizer on the prompts, and pad its vocabulary to `vocabulary_size` with synthetic words."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=vocabulary_size,
        special_tokens=SPECIAL_TOKENS,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    instruction = hopscope.Direct().predict.signature.instructions
    tokenizer.train_from_iterator([*questions, instruction, "user\nassistant"], trainer)
    state = json.loads(tokenizer.to_str())
    vocabulary = state["model"]["vocab"]
    synthetic_words = map("".join, itertools.product(string.ascii_lowercase, repeat=4))
    while len(vocabulary) < vocabulary_size:
        vocabulary.setdefault(next(synthetic_words), len(vocabulary))
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(json.dumps(state)),
        eos_token=SPECIAL_TOKENS[0],
        pad_token=SPECIAL_TOKENS[0],
        extra_special_tokens={"image_token": "<image>"},
    )


def build_llava(tokenizer, text_config, vision_config):
    """Return the config and processor of a LLaVA model."""
    config = transformers.LlavaConfig(
        text_config=transformers.LlamaConfig(
            **text_config, vocab_size=len(tokenizer), eos_token_id=0, max_position_embeddings=4096
        ),
        vision_config=transformers.CLIPVisionConfig(**vision_config),
        image_token_id=tokenizer.image_token_id,
    )
    image_size = vision_config["image_size"]
    image_processor = transformers.CLIPImageProcessor(size={"shortest_edge": image_size}, crop_size=image_size)
    options = {"chat_template": CHAT_TEMPLATE, "num_additional_image_tokens": 1}
    processor = transformers.LlavaProcessor(
        image_processor, tokenizer, vision_config["patch_size"], "default", **options
    )
    return config, processor


def build_tiny_llava(questions):
    """Build a model of two layers of width 16, with 256 tokens an image and a vocabulary as large as SmolVLM's."""
    vision_config = TINY_LAYERS | {"image_size": 512, "patch_size": 32}
    return build_llava(train_tokenizer(questions, 49280), TINY_TEXT_CONFIG, vision_config)


def build_llava_1_5_7b(questions, is_tiny):
    if is_tiny:
        return build_tiny_llava(questions)
    text_config = {"hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32, "num_attention_heads": 32}
    vision_config = {"hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 24, "num_attention_heads": 16}
    vision_config |= {"image_size": 336, "patch_size": 14}
    return build_llava(train_tokenizer(questions, 32064), text_config, vision_config)


def build_qwen3_vl_4b(questions, is_tiny):
    if is_tiny:
        tokenizer = train_tokenizer(questions, 2000)
        text_config = TINY_TEXT_CONFIG
        vision_config = {"hidden_size": 16, "intermediate_size": 32, "depth": 2, "num_heads": 2}
        vision_config |= {"deepstack_visual_indexes": [0]}
        mrope_section = [2, 1, 1]
    else:
        tokenizer = train_tokenizer(questions, 151936)
        text_config = {"hidden_size": 2560, "intermediate_size": 9728, "num_hidden_layers": 36}
        text_config |= {"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128}
        vision_config = {"hidden_size": 1024, "intermediate_size": 4096, "depth": 24, "num_heads": 16}
        vision_config |= {"deepstack_visual_indexes": [5, 11, 17]}
        mrope_section = [24, 20, 20]
    rope_parameters = {"rope_type": "default", "rope_theta": 5e6, "mrope_section": mrope_section}
    config = transformers.Qwen3VLConfig(
        text_config=text_config | {"vocab_size": len(tokenizer), "eos_token_id": 0, "rope_parameters": rope_parameters},
        vision_config=vision_config | {"patch_size": 16, "out_hidden_size": text_config["hidden_size"]},
        image_token_id=tokenizer.image_token_id,
        vision_start_token_id=SPECIAL_TOKENS.index("<|vision_start|>"),
        vision_end_token_id=SPECIAL_TOKENS.index("<|vision_end|>"),
        tie_word_embeddings=True,
    )
    pixel_limits = {"shortest_edge": 256**2, "longest_edge": 4096**2}
    image_processor = transformers.Qwen2VLImageProcessor(size=pixel_limits, patch_size=16)
    video_processor = transformers.Qwen3VLVideoProcessor()
    processor = transformers.Qwen3VLProcessor(image_processor, tokenizer, video_processor, chat_template=CHAT_TEMPLATE)
    return config, processor


def save_random_model(config, processor, model_directory, device="cpu"):
    torch.manual_seed(0)
    with torch.device(device):
        model = transformers.AutoModelForImageTextToText.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(model_directory)
    processor.save_pretrained(model_directory)
    return model_directory
