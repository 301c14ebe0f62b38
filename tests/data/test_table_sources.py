"""Every source of a table gives the same sample: files, directories, hub layouts and Python objects."""

import base64
import gzip
import json

import datasets
import dspy
import pandas
import pytest
from PIL import Image
from support import write_jsonl

from hopscope import InputError, read_questions
from hopscope.data.embedded_images import resolve_image_path
from hopscope.tasks.sample_validation import validate_image_references

RECORD = {"question_id": 7, "question": "What animal is this?", "answer": "cat", "topic": "pets"}
DATASET_CARD = """---
configs:
- config_name: val_instructions
  data_files: [{split: val, path: val_instructions/val-*}]
- config_name: val_images
  data_files: [{split: val, path: val_images/val-*}]
---
"""


@pytest.fixture
def cat_file(photos):
    return photos / "cat.jpg"


def build_frame(image):
    return pandas.DataFrame([RECORD | {"image": image}])


def build_hub_dataset(image_file):
    record = RECORD | {"image": {"bytes": image_file.read_bytes(), "path": None}, "answer": 1}
    dataset = datasets.Dataset.from_list([record]).cast_column("image", datasets.Image())
    return dataset.cast_column("answer", datasets.ClassLabel(names=["dog", "cat"]))


def write_image_directory(directory, image_file):
    directory.mkdir()
    (directory / "cat.jpg").write_bytes(image_file.read_bytes())
    write_jsonl(directory / "metadata.jsonl", [RECORD | {"file_name": "cat.jpg"}])


def write_two_configs(directory, photos, image_ids):
    """Write a repository whose questions refer to the images of a second config, as GQA's hub copy does."""
    question = {"id": "7", "imageId": "n2", "question": "What animal is this?", "answer": "cat", "isBalanced": True}
    datasets.Dataset.from_list([question]).to_parquet(directory / "val_instructions/val-00000-of-00001.parquet")
    files = {"n1": photos / "coffee.jpg", "n2": photos / "cat.jpg"}
    images = [
        {"id": image_id, "image": {"bytes": files[image_id].read_bytes(), "path": None}} for image_id in image_ids
    ]
    if images:
        dataset = datasets.Dataset.from_list(images).cast_column("image", datasets.Image())
        dataset.to_parquet(directory / "val_images/val-00000-of-00001.parquet")


FILE_WRITERS = {
    "q.xlsx": lambda file, image: build_frame(str(image)).to_excel(file, index=False, startrow=2, engine="xlsxwriter"),
    "q.csv.gz": lambda file, image: build_frame(str(image)).to_csv(file, index=False),
    "q.jsonl.gz": lambda file, image: file.write_bytes(
        gzip.compress(json.dumps(RECORD | {"image": str(image)}).encode())
    ),
    "q.tsv": lambda file, image: build_frame(base64.b64encode(image.read_bytes()).decode()).to_csv(file, sep="\t"),
    "q.parquet": lambda file, image: build_hub_dataset(image).to_parquet(file),
    "saved_dataset": lambda directory, image: build_hub_dataset(image).save_to_disk(directory),
    "image_directory": write_image_directory,
}


def assert_has_record(dataset, image_file):
    (sample,) = dataset.examples
    assert sample.id == "7"
    assert sample.question == RECORD["question"]
    assert sample.answers == ("cat",)
    assert (
        Image.open(resolve_image_path(dataset.file.parent, sample.image)).tobytes() == Image.open(image_file).tobytes()
    )


@pytest.mark.parametrize("name", FILE_WRITERS)
def test_file_formats(tmp_path, cat_file, name):
    FILE_WRITERS[name](tmp_path / name, cat_file)
    dataset = read_questions(tmp_path / name)
    assert_has_record(dataset, cat_file)
    assert dataset.examples[0].metadata == {"topic": "pets"}


@pytest.mark.parametrize(
    "build_source",
    [
        build_hub_dataset,
        lambda image: build_frame(image.read_bytes()).set_index("question_id"),
        lambda image: [RECORD | {"image": Image.open(image)}],
        lambda image: [dspy.Example(**RECORD, image=dspy.Image.from_path(str(image)))],
    ],
)
def test_python_objects(cat_file, build_source):
    dataset = read_questions(build_source(cat_file))
    assert_has_record(dataset, cat_file)
    assert dataset.examples[0].metadata == {"topic": "pets"}


def test_one_of_several_splits_must_be_named(tmp_path, cat_file):
    for split in ("train", "test"):
        build_hub_dataset(cat_file).to_parquet(tmp_path / f"data/{split}-00000-of-00001.parquet")
    with pytest.raises(InputError, match="has the splits train, test"):
        read_questions(tmp_path)
    assert_has_record(read_questions(f"{tmp_path}:test"), cat_file)


@pytest.mark.parametrize("has_card", [True, False])
@pytest.mark.parametrize(
    "suffix",
    [":val_instructions", "/val_instructions", "/val_instructions/val-00000-of-00001.parquet"],
)
def test_images_are_joined_from_a_second_config(tmp_path, photos, cat_file, suffix, has_card):
    write_two_configs(tmp_path, photos, ["n1", "n2"])
    if has_card:
        (tmp_path / "README.md").write_text(DATASET_CARD)
    assert_has_record(read_questions(f"{tmp_path}{suffix}"), cat_file)


def test_images_are_joined_for_a_config_and_split(tmp_path, photos, cat_file):
    write_two_configs(tmp_path, photos, ["n1", "n2"])
    (tmp_path / "README.md").write_text(DATASET_CARD)
    assert_has_record(read_questions(f"{tmp_path}:val_instructions:val"), cat_file)


def test_image_missing_from_the_second_config_is_an_error(tmp_path, photos):
    write_two_configs(tmp_path, photos, ["n1"])
    with pytest.raises(InputError, match="row 1: its image n2 is not in the image config"):
        read_questions(tmp_path / "val_instructions")


def test_image_ids_without_a_second_config_are_an_error(tmp_path, photos):
    write_two_configs(tmp_path, photos, [])
    dataset = read_questions(tmp_path / "val_instructions", task="table")
    with pytest.raises(InputError, match="question 7: has the imageId n2 but no image"):
        validate_image_references(dataset)
