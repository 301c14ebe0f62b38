"""RefCOCO, RefCOCO+ and RefCOCOg: predict the box that a referring expression describes, scored by IoU."""

import io
import pickle
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any, NoReturn

from PIL import Image

from hopscope.core.prompt import TaskPrompt
from hopscope.core.sample import Sample
from hopscope.data.cells import parse_list
from hopscope.data.json_files import read_json
from hopscope.data.tables import Table
from hopscope.errors import InputError
from hopscope.tasks.benchmarks.base import Benchmark
from hopscope.tasks.boxes import find_boxes, format_box
from hopscope.tasks.explicit_answers import find_marked_answer, iter_statements
from hopscope.tasks.extraction import UNPARSED, Extraction
from hopscope.tasks.official_metrics import compute_answer_iou
from hopscope.tasks.task import ScoredSample

_PROMPT_PREFIX = (
    "Bounding box coordinates are specified in the format (top-left x, top-left y, bottom-right x, bottom-right y). "
    "All values are floating point numbers bounded between 0 and 1. "
    "Please provide the bounding box coordinate of the region this sentence describes: "
)
_IOU_THRESHOLDS = (0.1, 0.3, 0.5, 0.7, 0.9)


class RefcocoTask(Benchmark):
    """Referring expression comprehension. Each expression is one sample, whose gold box is scaled to 0-1."""

    name = "refcoco"
    description = "RefCOCO, RefCOCO+ and RefCOCOg: the box of a referring expression, at IoU 0.5"
    metric = "iou"
    groups = ("split",)
    ignored_columns = ("answer", "bbox", "segmentation")
    images_beside_file = False
    hub_dataset = "lmms-lab-encoder/RefCOCO"

    @classmethod
    def recognizes(cls, table: Table) -> bool:
        return table.has_columns("question_id", "answer", "bbox", "iscrowd", "file_name")

    @classmethod
    def read_records(cls, path: Path) -> list[dict[str, Any]] | None:
        """Read the evaluation splits of an official `refs(unc).p`, with the `instances.json` beside it."""
        if not path.match("refs(*).p"):
            return None
        instances = read_json(path.with_name("instances.json"))
        try:
            with path.open("rb") as stream:
                references = _DataUnpickler(stream, encoding="utf-8").load()
            return _join_references(references, instances)
        except (OSError, EOFError, pickle.UnpicklingError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path}: cannot be read as RefCOCO references: {error!r}") from error

    def expand_record(self, record: dict[str, Any]) -> list[dict[str, Any]]:
        """Return one row for each expression in `answer`. The row's own `question` asks for a caption instead."""
        return [
            record | {"question_id": f"{record['question_id']}_{index}", "question": _PROMPT_PREFIX + expression}
            for index, expression in enumerate(parse_list(record["answer"]))
        ]

    def sample(self, record: dict[str, Any]) -> Sample:
        left, top, box_width, box_height = map(float, parse_list(record["bbox"]))
        width, height = _get_image_size(record)
        box = (left / width, top / height, (left + box_width) / width, (top + box_height) / height)
        row = {name: value for name, value in record.items() if name != "file_name" or not record.get("image")}
        return replace(super().sample(row), answers=(format_box(box),))

    def build_prompt(self, sample: Sample) -> TaskPrompt:
        return TaskPrompt(sample.question, None, answer_format="free")

    @classmethod
    def extract_answer(cls, response: str, sample: Sample, prefer_letter: bool) -> Extraction:
        """Extract the marked or stated box, or else the response's only box."""
        for text in (find_marked_answer(response), next(iter_statements(response), None), response):
            boxes = find_boxes(text or "")
            if boxes:
                return Extraction(format_box(boxes[0])) if len(boxes) == 1 else Extraction(UNPARSED, "ambiguous")
        return Extraction(UNPARSED, "unparsed")

    @classmethod
    def answer_in(cls, reply: str, sample: Sample, prefer_letter: bool) -> str:
        return cls.extract_answer(reply, sample, prefer_letter).answer

    def figures(self, scored: Sequence[ScoredSample]) -> dict[str, float]:
        """Compute the mean IoU, the accuracy at five thresholds, and how often the box's center is in the gold box."""
        ious = [compute_answer_iou(result.sample, result.answer or "") for result in scored]
        figures = {"mean_iou": 100 * fmean(ious)}
        for threshold in _IOU_THRESHOLDS:
            figures[f"accuracy@{threshold}"] = 100 * fmean(iou >= threshold for iou in ious)
        return figures | {"center_accuracy": 100 * fmean(map(_is_center_in_gold, scored))}


class _DataUnpickler(pickle.Unpickler):
    """An unpickler for lists, dicts, strings and numbers only, so that loading executes no code."""

    def find_class(self, module_name: str, global_name: str, /) -> NoReturn:
        raise pickle.UnpicklingError(f"the file refers to {module_name}.{global_name}, but may hold only plain data")


def _join_references(references: list[dict[str, Any]], instances: dict[str, Any]) -> list[dict[str, Any]]:
    images = {image["id"]: image for image in instances["images"]}
    annotations = {annotation["id"]: annotation for annotation in instances["annotations"]}
    return [
        {
            "question_id": str(reference["ann_id"]),
            "answer": [sentence["sent"] for sentence in reference["sentences"]],
            "split": reference["split"],
            "bbox": annotations[reference["ann_id"]]["bbox"],
            "iscrowd": annotations[reference["ann_id"]].get("iscrowd", 0),
            **{key: images[reference["image_id"]][key] for key in ("file_name", "width", "height")},
        }
        for reference in references
        if reference["split"] != "train"
    ]


def _get_image_size(record: dict[str, Any]) -> tuple[int, int]:
    image = record.get("image")
    if record.get("width") and record.get("height"):
        return int(record["width"]), int(record["height"])
    if isinstance(image, Image.Image):
        return image.size
    content = image.get("bytes") if isinstance(image, dict) else image
    if not isinstance(content, bytes):
        raise ValueError("bbox is in pixels, so the row needs an embedded image or the columns width and height")
    try:
        return Image.open(io.BytesIO(content)).size
    except OSError as error:
        raise ValueError(f"its image cannot be decoded: {error}") from error


def _is_center_in_gold(result: ScoredSample) -> bool:
    boxes = find_boxes(result.answer or "")
    if len(boxes) != 1:
        return False
    left, top, right, bottom = boxes[0]
    gold_left, gold_top, gold_right, gold_bottom = find_boxes(result.sample.answers[0])[0]
    return gold_left <= (left + right) / 2 <= gold_right and gold_top <= (top + bottom) / 2 <= gold_bottom
