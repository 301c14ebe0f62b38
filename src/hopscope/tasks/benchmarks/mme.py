"""MME: two yes/no questions on each image, in ten perception and four cognition categories."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from hopscope.core.prompt import SHORT_ANSWER_INSTRUCTION
from hopscope.core.sample import Sample
from hopscope.data.files import read_text, write_atomically
from hopscope.data.tables import Table
from hopscope.errors import InputError
from hopscope.tasks.benchmarks.base import YesNoBenchmark
from hopscope.tasks.extraction import UNPARSED
from hopscope.tasks.task import ScoredSample

_PERCEPTION = ("existence", "count", "position", "color", "posters", "celebrity", "scene", "landmark", "artwork", "OCR")
_COGNITION = ("commonsense_reasoning", "numerical_calculation", "text_translation", "code_reasoning")
_CATEGORIES = _PERCEPTION + _COGNITION
_YES_NO_INSTRUCTION = " Please answer yes or no."
_PREFIX_LENGTH = 4  # The official scorer reads only this many characters of a response.


class MmeTask(YesNoBenchmark):
    """The MME benchmark. An image's two questions share a `question_id`, which is `CATEGORY/IMAGE`."""

    name = "mme"
    description = "MME: yes/no questions, with perception and cognition scores"
    metric = "exact"
    groups = ("category",)
    max_tokens = 16
    submission_file = "submission"
    hub_dataset = "lmms-lab-encoder/MME"

    @classmethod
    def recognizes(cls, table: Table) -> bool:
        if not table.has_columns("question_id", "question", "answer", "category"):
            return False
        category = table.first_record.get("category")
        return category in _CATEGORIES and str(table.first_record.get("question_id")).startswith(f"{category}/")

    @classmethod
    def read_records(cls, path: Path) -> list[dict[str, Any]] | None:
        """Read a directory of `CATEGORY.txt` files, or the benchmark's release with a directory for each category."""
        if not path.is_dir():
            return None
        records: list[dict[str, Any]] = []
        for category in _CATEGORIES:
            if (path / f"{category}.txt").is_file():
                records.extend(_read_result_file(path / f"{category}.txt"))
            else:
                records.extend(_read_release_directory(path / category))
        return records or None

    def sample(self, record: dict[str, Any]) -> Sample:
        return super().sample(record | {"image_key": record.get("question_id")})

    def get_image_name(self, record: dict[str, Any]) -> str:
        return str(record["question_id"])

    def format_question(self, sample: Sample) -> str:
        return super().format_question(sample).replace(_YES_NO_INSTRUCTION, "")

    def normalize_id(self, sample_id: str) -> str:
        """Remove the `images` directory, which LLaVA's ids have in some categories."""
        return sample_id.replace("/images/", "/")

    def normalize_question(self, text: str) -> str:
        """Remove the instruction, which harnesses replace."""
        return " ".join(text.replace(_YES_NO_INSTRUCTION.strip(), "").replace(SHORT_ANSWER_INSTRUCTION, "").split())

    @classmethod
    def answer_in(cls, reply: str, sample: Sample, prefer_letter: bool) -> str:
        """Apply the official rule: "yes" or "no" within the first four characters."""
        prefix = reply.strip().lower()[:_PREFIX_LENGTH]
        return next((word for word in ("yes", "no") if word in prefix), UNPARSED)

    def figures(self, scored: Sequence[ScoredSample]) -> dict[str, float]:
        """Sum, over the categories, the accuracy per question and the accuracy per image: at most 2000 and 800."""
        image_scores: dict[Any, dict[Any, list[float]]] = defaultdict(lambda: defaultdict(list))
        for result in scored:
            metadata = result.sample.metadata
            image_scores[metadata.get("category")][metadata.get("image_key")].append(result.score)
        totals = {"perception": 0.0, "cognition": 0.0}
        for category, images in image_scores.items():
            question_accuracy = fmean(score for scores in images.values() for score in scores)
            image_accuracy = fmean(min(scores) for scores in images.values())
            totals["cognition" if category in _COGNITION else "perception"] += 100 * (
                question_accuracy + image_accuracy
            )
        return totals

    def write_submission(self, directory: Path, answers: Sequence[tuple[Sample, str]]) -> None:
        """Write the directory of `CATEGORY.txt` files that the official scorer reads."""
        lines = defaultdict(list)
        for sample, answer in answers:
            cells = (Path(str(sample.metadata["image_key"])).name, sample.question, sample.answer or "", answer)
            lines[sample.metadata.get("category")].append("\t".join(" ".join(cell.split()) for cell in cells) + "\n")
        (directory / self.submission_file).mkdir(exist_ok=True)
        for category in lines.keys() & set(_CATEGORIES):
            write_atomically(directory / self.submission_file / f"{category}.txt", "".join(lines[category]))


def _iter_rows(file: Path, columns: Sequence[str], required_count: int) -> Iterator[dict[str, str]]:
    for number, line in enumerate(read_text(file).split("\n"), start=1):
        cells = line.rstrip("\r").split("\t", len(columns) - 1)
        if not line.strip():
            continue
        if len(cells) < required_count:
            expected = ", ".join(columns[:required_count])
            raise InputError(f"{file}, line {number}: expected the tab-separated cells {expected}")
        yield dict(zip(columns, cells, strict=False))


def _read_result_file(file: Path) -> Iterator[dict[str, str]]:
    for row in _iter_rows(file, ("image", "question", "answer", "prediction"), required_count=3):
        yield {"question_id": f"{file.stem}/{row.pop('image')}", **row, "category": file.stem}


def _read_release_directory(directory: Path) -> Iterator[dict[str, str]]:
    """Read the text file of each image, which is beside it or in `questions_answers_YN`."""
    for image in sorted([*directory.glob("*.*"), *directory.glob("images/*.*")]):
        text_directory = directory if image.parent == directory else directory / "questions_answers_YN"
        text_file = text_directory / f"{image.stem}.txt"
        if image == text_file or not text_file.is_file():
            continue
        for row in _iter_rows(text_file, ("question", "answer"), required_count=2):
            yield {
                "question_id": f"{directory.name}/{image.name}",
                "image": image.relative_to(directory.parent).as_posix(),
                **row,
                "category": directory.name,
            }
