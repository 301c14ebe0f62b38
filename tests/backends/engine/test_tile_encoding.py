"""Encoding each distinct tile once gives the vision tower's own output."""

import pytest
import torch
import transformers
from tiny_models import VISION_CONFIG

from hopscope.backends.engine.tile_encoding import TileEncoder

pytestmark = pytest.mark.slow


def build_tiles(tile_indices):
    return torch.randn(5, 3, 32, 32, generator=torch.Generator().manual_seed(0))[tile_indices]


@pytest.mark.parametrize(("tile_indices", "expected_count"), [([0, 1, 2, 3, 4], 5), ([1, 0, 1, 2, 0], 3), ([1] * 4, 2)])
def test_distinct_tiles_are_encoded_once(tile_indices, expected_count):
    tower = transformers.CLIPVisionModel(transformers.CLIPVisionConfig(**VISION_CONFIG, image_size=32, patch_size=8))
    encoder = TileEncoder(tower.eval())
    tiles = build_tiles(tile_indices)
    torch.testing.assert_close(
        dict(encoder(tiles, output_hidden_states=True)), dict(tower(tiles, output_hidden_states=True))
    )
    assert encoder.encoded_tile_count == expected_count


def test_tower_that_joins_its_tiles_gets_them_all_at_once():
    config = transformers.PixtralVisionConfig(**VISION_CONFIG, image_size=32, patch_size=8)
    tower = transformers.PixtralVisionModel(config).eval()
    inputs = {"pixel_values": build_tiles([0, 1, 0]), "image_sizes": torch.tensor([[32, 32]] * 3)}
    torch.testing.assert_close(TileEncoder(tower)(**inputs).last_hidden_state, tower(**inputs).last_hidden_state)
