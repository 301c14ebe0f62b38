"""The CPU kernels give the outputs of the layers that they replace."""

import pytest
import torch
import transformers
from tiny_models import VISION_CONFIG

from hopscope.backends.engine.attention import ATTENTION_IMPLEMENTATION
from hopscope.backends.engine.cpu_kernels import optimize_for_cpu
from hopscope.backends.engine.prepacked_linear import PrepackedLinear, can_prepack

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("activation", "expected"), [("gelu", "none"), ("gelu_pytorch_tanh", "tanh"), ("quick_gelu", "")]
)
def test_only_an_equal_gelu_is_fused(activation, expected):
    config = transformers.CLIPVisionConfig(**VISION_CONFIG, image_size=32, patch_size=8, hidden_act=activation)
    tower = transformers.CLIPVisionModel(config).eval().requires_grad_(False)
    pixels = torch.randn(1, 3, 32, 32)
    expected_states = tower(pixels).last_hidden_state
    optimize_for_cpu(tower)
    first_layers = [layer for name, layer in tower.named_modules() if name.endswith("fc1")]
    if not isinstance(first_layers[0], PrepackedLinear):
        pytest.skip("this CPU has no prepacked kernel")
    assert {layer.activation[1] for layer in first_layers} == {expected}
    torch.testing.assert_close(tower(pixels).last_hidden_state, expected_states)


@pytest.mark.parametrize(
    ("family", "activation", "expected"),
    [
        ("llama", "silu", ["FusedAttention", "FusedMLP", "FusedRMSNorm", "FusedRMSNorm"]),
        ("qwen2", "silu", ["FusedAttention", "FusedMLP", "FusedRMSNorm", "FusedRMSNorm"]),
        ("mistral", "gelu", ["FusedAttention", "MistralMLP", "FusedRMSNorm", "FusedRMSNorm"]),
        ("qwen3", "silu", ["Qwen3Attention", "FusedMLP", "FusedRMSNorm", "FusedRMSNorm"]),
    ],
)
def test_only_equal_decoder_modules_are_fused(family, activation, expected):
    if not can_prepack(torch.float32):
        pytest.skip("this CPU has no prepacked kernel")
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.AutoConfig.for_model(
        family, **sizes, vocab_size=8, num_hidden_layers=1, hidden_act=activation
    )
    model = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    model.set_attn_implementation(ATTENTION_IMPLEMENTATION)
    optimize_for_cpu(model)
    assert [type(module).__name__ for module in model.get_decoder().layers[0].children()] == expected
