"""Measure grounding F1 against COCO's labels, with as many absent names as present: python benchmarks/grounding.py

Images alternate between a tuning half, on which the default thresholds were set, and a report half.
"""

import random

import numpy as np
from common import AOKVQA, DATA_DIRECTORY, build_config, read_json

import hopscope
from hopscope.backends.concurrency import parallel_map_unordered
from hopscope.grounding.configured import ConfiguredGrounder

COCO = read_json(DATA_DIRECTORY / "aokvqa/coco_objects.json")
IMAGE_IDS = sorted(image_id for image_id, objects in COCO["images"].items() if objects)
THRESHOLDS = [0.01, 0.02, 0.03, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9]


def ground_images(grounder, image_ids):
    """Return three arrays, with one entry for each name: its label, its score and the grounder's decision."""

    def ground_image(image_id):
        present_names = sorted({coco_object["name"] for coco_object in COCO["images"][image_id]})
        other_names = [name for name in COCO["categories"] if name not in present_names]
        absent_names = random.Random(image_id).sample(other_names, len(present_names))
        results = grounder.ground(hopscope.ImageFile(AOKVQA.images / f"{image_id}.jpg"), present_names + absent_names)
        return [(result.phrase in present_names, result.score, result.found) for result in results]

    return np.array([row for rows in parallel_map_unordered(ground_image, image_ids) for row in rows]).T


def compute_f1_precision_recall(labels, predictions):
    true_positives = (labels * predictions).sum()
    f1 = 2 * true_positives / (labels.sum() + predictions.sum())
    return f1, true_positives / predictions.sum(), true_positives / labels.sum()


def main():
    hopscope.configure(build_config())
    for kind in ("combined", "vlm"):
        grounder = ConfiguredGrounder(build_config(f"grounder.kind={kind}"))
        labels, scores, _ = ground_images(grounder, IMAGE_IDS[::2])
        f1, threshold = max((compute_f1_precision_recall(labels, scores >= value)[0], value) for value in THRESHOLDS)
        print(f"{kind}, tuning half: best threshold {threshold}, F1 {f1:.3f}", flush=True)
        labels, _, predictions = ground_images(grounder, IMAGE_IDS[1::2])
        figures = "F1 {:.3f}, precision {:.3f}, recall {:.3f}".format(*compute_f1_precision_recall(labels, predictions))
        print(f"{kind}, report half, {len(labels)} names, default threshold: {figures}", flush=True)


if __name__ == "__main__":
    main()
