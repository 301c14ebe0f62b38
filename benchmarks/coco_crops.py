"""Measure demos and optimizers on a task with one question for every image, and four arbitrary labels.

    python benchmarks/coco_crops.py DIRECTORY METHOD[:MINUTES]...

METHOD is `label` (the nearest training image's label, without a VLM), `fixed` (one demo of each label), `nearest` (the
four nearest training images as demos), or an optimizer's name, which MINUTES limits. Each is compared with `direct` on
the test file.

The images are crops of COCO's boxes, and each label stands for a group of classes, which no model can know.
"""

import json
import random
import sys

from common import AOKVQA, DATA_DIRECTORY, DataFiles, build_config, create_output_directory, print_change, read_json
from PIL import Image

import hopscope
from hopscope.tuning.nearest_label import score_nearest_label

QUESTION = "Which gate does this go to: north, south, east or west?"
# Slices of COCO's 80 categories, which are ordered by supercategory.
CATEGORIES_BY_LABEL = {
    "north": slice(14, 24),  # animals
    "south": slice(1, 9),  # vehicles
    "east": slice(56, 62),  # furniture
    "west": slice(39, 56),  # tableware and food
}
CROPS_PER_LABEL = {"training": 25, "test": 15}
DEMO_COUNT = 4
PRINTED_KEYS = ("conclusion", "steps", "estimate", "nearest_label", "spent", "cost")
MIN_CROP_PIXELS = 48
MAX_CROPS_PER_IMAGE_AND_LABEL = 3


def write_crop_files(output_directory):
    """Write the crops and two question files that share no source image, and return the training and test data."""
    annotations = read_json(DATA_DIRECTORY / "aokvqa/coco_objects.json")
    label_by_name = {
        name: label
        for label, categories in CATEGORIES_BY_LABEL.items()
        for name in annotations["categories"][categories]
    }
    rng = random.Random(0)
    image_ids = sorted(annotations["images"])
    rng.shuffle(image_ids)
    training_image_count = len(image_ids) * CROPS_PER_LABEL["training"] // sum(CROPS_PER_LABEL.values())
    image_ids_by_split = {"training": image_ids[:training_image_count], "test": image_ids[training_image_count:]}
    image_directory = output_directory / "crops"
    image_directory.mkdir(exist_ok=True)
    data_files = []
    for split, split_image_ids in image_ids_by_split.items():
        records = []
        for label in CATEGORIES_BY_LABEL:
            names = {name for name, name_label in label_by_name.items() if name_label == label}
            crops = [crop for image_id in split_image_ids for crop in list_crops(image_id, annotations, names)]
            for crop_id, source_file, box in rng.sample(crops, CROPS_PER_LABEL[split]):
                with Image.open(source_file) as source:
                    source.convert("RGB").crop(box).save(image_directory / f"{crop_id}.png", compress_level=1)
                records.append({"id": crop_id, "image": f"{crop_id}.png", "question": QUESTION, "answer": label})
        rng.shuffle(records)
        question_file = output_directory / f"{split}.jsonl"
        question_file.write_text("".join(json.dumps(record) + "\n" for record in records))
        data_files.append(DataFiles(question_file, image_directory))
    return data_files


def list_crops(image_id, annotations, names):
    """Return the id, source file and pixel box of an image's first large objects whose class is in `names`."""
    source_file = AOKVQA.images / f"{image_id}.jpg"
    with Image.open(source_file) as source:
        scales = source.size * 2
    crops = []
    for index, annotation in enumerate(annotations["images"][image_id]):
        left, top, right, bottom = (round(edge * scale) for edge, scale in zip(annotation["box"], scales, strict=True))
        if annotation["name"] in names and min(right - left, bottom - top) >= MIN_CROP_PIXELS:
            crops.append((f"{image_id}-{index}", source_file, (left, top, right, bottom)))
    return crops[:MAX_CROPS_PER_IMAGE_AND_LABEL]


def build_program(method, minutes, training_data, program_file):
    """Return `direct` with the demos that `method` names, or as that optimizer tunes it."""
    program = hopscope.Direct()
    demos = hopscope.load_devset(training_data.questions, images=training_data.images)
    if method == "fixed":
        program.predict.demos = hopscope.select_balanced_demos(demos, DEMO_COUNT)
    elif method == "nearest":
        program.predict.nearest = hopscope.Nearest(demos, DEMO_COUNT, by=["image"])
    else:
        result = hopscope.optimize(
            training_data.questions,
            images=training_data.images,
            program=program,
            optimizer=method,
            minutes=float(minutes) if minutes else None,
            config=build_config(),
            out=program_file,
        )
        print(json.dumps({key: result[key] for key in PRINTED_KEYS}), flush=True)
        program = hopscope.load_program(program_file)
    return program


def main(output_directory, specifications):
    training_data, test_data = write_crop_files(output_directory)

    def evaluate_program(program, name):
        run_directory = output_directory / name
        hopscope.evaluate(
            test_data.questions, images=test_data.images, program=program, config=build_config(), out=run_directory
        )
        return run_directory

    baseline_run = evaluate_program("direct", "direct")
    for specification in specifications:
        method, _, minutes = specification.partition(":")
        if method == "label":
            pool, examples = (
                hopscope.load_devset(data.questions, images=data.images) for data in (training_data, test_data)
            )
            with hopscope.using(build_config()):
                score = score_nearest_label(examples, hopscope.answer_metric, pool=pool)
            print(f"label: n {len(examples)}, {100 * score:.2f}", flush=True)
            continue
        name = specification.replace(":", "-")
        program = build_program(method, minutes, training_data, output_directory / f"{name}.json")
        print_change(specification, hopscope.compare(baseline_run, evaluate_program(program, name))["comparisons"][0])


if __name__ == "__main__":
    main(create_output_directory(), sys.argv[2:])
