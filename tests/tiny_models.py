"""Build tiny, randomly initialized models of the architectures whose real weights are too large for tests."""

import torch
import transformers
from support import SMALL_LLM, SMALL_VLM

TEXT_CONFIG = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 49280,
    "initializer_range": 0.3,
    "eos_token_id": 2,
    "pad_token_id": 2,
}
VISION_CONFIG = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
QWEN_VISION_CONFIG = {"hidden_size": 16, "intermediate_size": 32, "out_hidden_size": 32}
CHAT_TEMPLATE = (
    "{% for m in messages %}{{ m.role }}: {% for p in m.content %}{{ p.text if p.type == 'text' else '<image>' }}"
    "{% endfor %}\n{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}"
)
QWEN_CHAT_TEMPLATE = CHAT_TEMPLATE.replace("'<image>'", "'<fake_token_around_image><image><fake_token_around_image>'")
SQUARE_SIZE = {"height": 32, "width": 32}


def load_image_tokenizer(**special_tokens):
    extra_special_tokens = {"image_token": "<image>"} | special_tokens
    return transformers.AutoTokenizer.from_pretrained(SMALL_VLM, extra_special_tokens=extra_special_tokens)


def build_llava():
    tokenizer = load_image_tokenizer()
    config = transformers.LlavaConfig(
        vision_config=transformers.CLIPVisionConfig(**VISION_CONFIG, image_size=32, patch_size=8),
        text_config=transformers.LlamaConfig(**TEXT_CONFIG),
        image_token_id=tokenizer.image_token_id,
    )
    image_processor = transformers.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32)
    return config, transformers.LlavaProcessor(
        image_processor, tokenizer, 8, "default", chat_template=CHAT_TEMPLATE, num_additional_image_tokens=1
    )


def build_qwen(model_type, vision_config, processor_class, video_processor_class, **text_config):
    tokenizer = load_image_tokenizer()
    rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1], "partial_rotary_factor": 1.0}
    config = transformers.AutoConfig.for_model(
        model_type,
        text_config=TEXT_CONFIG | {"rope_parameters": rope} | text_config,
        vision_config=vision_config | {"depth": 2, "num_heads": 2, "patch_size": 14, "initializer_range": 0.3},
        image_token_id=tokenizer.image_token_id,
    )
    image_processor = transformers.Qwen2VLImageProcessor(size={"shortest_edge": 56 * 56, "longest_edge": 140 * 140})
    processor = processor_class(image_processor, tokenizer, video_processor_class(), chat_template=QWEN_CHAT_TEMPLATE)
    return config, processor


def build_qwen2_vl():
    vision_config = {"embed_dim": 16, "hidden_size": 32}
    return build_qwen("qwen2_vl", vision_config, transformers.Qwen2VLProcessor, transformers.Qwen2VLVideoProcessor)


def build_qwen2_5_vl():
    vision_config = QWEN_VISION_CONFIG | {"fullatt_block_indexes": [1]}
    return build_qwen("qwen2_5_vl", vision_config, transformers.Qwen2_5_VLProcessor, transformers.Qwen2VLVideoProcessor)


def build_qwen3_vl():
    vision_config = QWEN_VISION_CONFIG | {"deepstack_visual_indexes": [0, 1]}
    return build_qwen(
        "qwen3_vl", vision_config, transformers.Qwen3VLProcessor, transformers.Qwen3VLVideoProcessor, head_dim=8
    )


def build_qwen3_5():
    return build_qwen(
        "qwen3_5",
        QWEN_VISION_CONFIG,
        transformers.Qwen3VLProcessor,
        transformers.Qwen3VLVideoProcessor,
        head_dim=8,
        layer_types=["linear_attention", "full_attention"],
        linear_key_head_dim=8,
        linear_value_head_dim=8,
        linear_num_key_heads=2,
        linear_num_value_heads=4,
    )


def build_gemma3():
    tokenizer = load_image_tokenizer(boi_token="<row_1_col_1>", eoi_token="<row_1_col_2>")
    attention = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 32, "head_dim": 8}
    config = transformers.Gemma3Config(
        text_config=TEXT_CONFIG | attention | {"tie_word_embeddings": False},
        vision_config=VISION_CONFIG | {"image_size": 32, "patch_size": 4},
        mm_tokens_per_image=16,
        image_token_index=tokenizer.image_token_id,
        tie_word_embeddings=False,
    )
    template = CHAT_TEMPLATE.replace("'<image>'", repr(tokenizer.boi_token))
    template = template.replace(": {% for p", ":\n{{ '\n' }}{% for p")  # line breaks that merge with the image's own
    image_processor = transformers.Gemma3ImageProcessor(size=SQUARE_SIZE)
    return config, transformers.Gemma3Processor(image_processor, tokenizer, template, image_seq_length=16)


def build_internvl():
    tokenizer = load_image_tokenizer(
        context_image_token="<image>",
        start_image_token="<row_1_col_1>",
        end_image_token="<row_1_col_2>",
        video_token="<row_1_col_3>",
    )
    config = transformers.InternVLConfig(
        vision_config=VISION_CONFIG | {"image_size": 32, "patch_size": 8, "initializer_range": 0.3},
        text_config=transformers.Qwen2Config(**TEXT_CONFIG),
        image_token_id=tokenizer.context_image_token_id,
        tie_word_embeddings=False,
    )
    image_processor = transformers.GotOcr2ImageProcessor(size=SQUARE_SIZE, max_patches=4)
    video_processor = transformers.InternVLVideoProcessor()
    return config, transformers.InternVLProcessor(image_processor, tokenizer, video_processor, 4, CHAT_TEMPLATE)


def build_llava_onevision():
    tokenizer = load_image_tokenizer()
    grids = [[32, 32], [32, 64], [64, 32], [64, 64]]
    config = transformers.LlavaOnevisionConfig(
        vision_config=transformers.SiglipVisionConfig(**VISION_CONFIG, image_size=32, patch_size=8),
        text_config=transformers.Qwen2Config(**TEXT_CONFIG),
        image_token_index=tokenizer.image_token_id,
        image_grid_pinpoints=grids,
    )
    image_processor = transformers.LlavaOnevisionImageProcessor(size=SQUARE_SIZE, image_grid_pinpoints=grids)
    return config, transformers.LlavaOnevisionProcessor(
        image_processor, tokenizer, transformers.LlavaOnevisionVideoProcessor(), 16, "full", CHAT_TEMPLATE
    )


def build_blip2():
    processor = transformers.Blip2Processor(
        transformers.BlipImageProcessor(size=SQUARE_SIZE),
        transformers.AutoTokenizer.from_pretrained("google/flan-t5-small"),
        num_query_tokens=4,
    )
    t5_config = {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 2, "num_heads": 4, "initializer_factor": 3.0}
    config = transformers.Blip2Config(
        vision_config=VISION_CONFIG | {"image_size": 32, "patch_size": 8, "initializer_range": 0.3},
        qformer_config=VISION_CONFIG | {"initializer_range": 0.3},
        text_config=t5_config | {"model_type": "t5", "decoder_start_token_id": 0},
        num_query_tokens=4,
        image_token_index=processor.tokenizer.convert_tokens_to_ids("<image>"),
        initializer_range=0.3,
    )
    return config, processor


def build_smolvlm2():
    tokenizer = load_image_tokenizer()
    config = transformers.SmolVLMConfig(
        vision_config=VISION_CONFIG | {"image_size": 32, "patch_size": 8, "initializer_range": 0.3},
        text_config=TEXT_CONFIG | {"model_type": "llama"},
        image_token_id=tokenizer.image_token_id,
        scale_factor=2,
        pad_token_id=2,
    )
    sizes = {"size": {"longest_edge": 96}, "max_image_size": {"longest_edge": 32}}
    image_processor = transformers.SmolVLMImageProcessor(**sizes)
    video_processor = transformers.SmolVLMVideoProcessor(**sizes)
    return config, transformers.SmolVLMProcessor(image_processor, tokenizer, video_processor, 4, CHAT_TEMPLATE)


def build_phi4_multimodal():
    tokenizer = load_image_tokenizer(audio_token="<row_1_col_1>")
    # The processor assumes a grid of 32 by 32 patches.
    vision_config = {"image_size": 64, "crop_size": 64, "patch_size": 2, "image_token_id": tokenizer.image_token_id}
    audio_config = {
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_blocks": 1,
        "num_attention_heads": 2,
        "ext_pw_out_channel": 16,
        "depthwise_separable_out_channel": 16,
        "nemo_conv_channels": 16,
        "audio_token_id": tokenizer.audio_token_id,
    }
    config = transformers.Phi4MultimodalConfig(
        **TEXT_CONFIG, bos_token_id=1, vision_config=VISION_CONFIG | vision_config, audio_config=audio_config
    )
    image_processor = transformers.Phi4MultimodalImageProcessor(
        size={"height": 64, "width": 64}, patch_size=2, dynamic_hd=2
    )
    audio_processor = transformers.Phi4MultimodalFeatureExtractor()
    return config, transformers.Phi4MultimodalProcessor(
        image_processor, audio_processor, tokenizer, chat_template=CHAT_TEMPLATE
    )


VLM_BUILDERS = {
    "llava": build_llava,
    "qwen2_vl": build_qwen2_vl,
    "qwen2_5_vl": build_qwen2_5_vl,
    "qwen3_vl": build_qwen3_vl,
    "qwen3_5": build_qwen3_5,
    "gemma3": build_gemma3,
    "internvl": build_internvl,
    "llava_onevision": build_llava_onevision,
    "blip2": build_blip2,
    "smolvlm2": build_smolvlm2,
    "phi4_multimodal": build_phi4_multimodal,
}
TEXT_CONFIG_OVERRIDES = {"mistral": {"sliding_window": 8}, "granite": {"logits_scaling": 4.0}}


def save_tiny_model(architecture, directory):
    """Save a seeded model and its processor to `directory`, and return that directory.

    `architecture` is a key of `VLM_BUILDERS`, or the `model_type` of a causal language model.
    """
    torch.manual_seed(0)
    if architecture in VLM_BUILDERS:
        config, processor = VLM_BUILDERS[architecture]()
        model = transformers.AutoModelForMultimodalLM.from_config(config)
        if architecture == "qwen3_5":  # with its default initialization, an image does not change the completion
            torch.nn.init.normal_(model.model.visual.merger.linear_fc2.weight, std=3)
        if architecture == "gemma3":  # its projector is initialized to zero
            torch.nn.init.normal_(model.model.multi_modal_projector.mm_input_projection_weight)
    else:
        overrides = TEXT_CONFIG_OVERRIDES.get(architecture, {})
        config = transformers.AutoConfig.for_model(architecture, **TEXT_CONFIG, **overrides)
        model = transformers.AutoModelForCausalLM.from_config(config)
        processor = transformers.AutoTokenizer.from_pretrained(SMALL_LLM)
    model.save_pretrained(directory)
    processor.save_pretrained(directory)
    return directory
