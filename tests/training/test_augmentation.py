"""Test the substitution of entity names in training data."""

from hopscope.core.paths import Triplet
from hopscope.training.augmentation import EntityNameAugmenter, LabeledPath


def test_question_and_path_get_the_same_names():
    lamp_inputs = {"question": "Is the table lamp on the table?", "answer": "yes"}
    lamp_example = LabeledPath(lamp_inputs, (Triplet("table lamp", "on", "table"),))
    hat_example = LabeledPath({"question": "Who has a hat?", "answer": "girl"}, (Triplet("girl", "has", "hat"),))
    augmenter = EntityNameAugmenter([lamp_example, hat_example])
    variants = [augmenter.substitute_names(lamp_example, str(seed)) for seed in range(40)]
    assert len({variant.path for variant in variants}) > 5
    for variant in variants:
        (triplet,) = variant.path
        assert variant.inputs["question"].lower() == f"is the {triplet.subject} on the {triplet.object}?"
