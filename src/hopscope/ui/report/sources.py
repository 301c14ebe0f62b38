"""Load a report's sources (evaluations, analyses and generated sets), and merge them into one list of questions."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pydantic import Field

from hopscope.backends.disk_cache import compute_fingerprint
from hopscope.data.embedded_images import resolve_image_path
from hopscope.data.files import InputRecord, read_text, validate_record
from hopscope.data.json_files import get_first_character, iter_members
from hopscope.errors import InputError
from hopscope.runtime.repeats import read_merged_rows
from hopscope.runtime.run_directory import ROWS_NAME, ResultRow, get_generation_run_directory
from hopscope.runtime.run_manifest import count_unfinished, read_manifest
from hopscope.ui.records import HistoryView, QuestionView
from hopscope.ui.report.history import expand_suites
from hopscope.ui.report.hop_labels import AnalysisLabels, apply_analysis_labels
from hopscope.ui.report.views import build_question_view, build_result_view

logger = logging.getLogger(__name__)
MAX_PAGE_BYTES = 400 * 2**20  # with the images added, still under Chromium's limit of 512 MB for a string
_ANNOTATION_KEYS = ("path", "steps", "objects", "falseLinkIndex", "simpler", "calls", "error")


class _GeneratedRecord(InputRecord):
    format_version: Literal[1] = Field(alias="formatVersion")
    image_id: str = Field(alias="imageId")
    question: str
    answer: str


@dataclass
class ReportContent:
    """The merged sources of a report.

    Attributes:
        run_directories: The directory of each evaluation, by the name that keys a question's `results`.
        notes: Caveats to show above the results.
        group_columns: The metadata columns by which the user asked for accuracy.
        history: The invocations of each suite among the sources.
    """

    run_directories: dict[str, Path] = field(default_factory=dict)
    questions: list[QuestionView] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    group_columns: list[str] = field(default_factory=list)
    history: list[HistoryView] = field(default_factory=list)

    def list_metadata_columns(self) -> list[str]:
        return list(dict.fromkeys(name for question in self.questions for name in question["metadata"]))


def load_sources(sources: Sequence[Path], image_directory: Path | None, is_html: bool) -> ReportContent:
    """Read and merge the sources of a report.

    Args:
        sources: Run directories, suites' directories and generated sets. An analysis or a set annotates the questions
            that it shares.
        image_directory: Overrides the image directory that each run recorded.
        is_html: Whether the report is a page, which includes the model calls and has a size limit.

    Returns:
        The questions, sorted by image and id.

    Raises:
        InputError: If the sources exceed `MAX_PAGE_BYTES` for a page, or have no questions.
    """
    names_by_source, history = expand_suites(sources)
    sources = list(names_by_source)
    if is_html:
        _validate_page_size(sources)
    names = list(names_by_source.values())
    if len(set(names)) < len(names):
        names = [str(source) for source in sources]
    merger = _SourceMerger(image_directory, with_calls=is_html)
    for name, source in zip(names, sources, strict=True):
        merger.add_source(name, source)
    content = merger.build_content()
    content.history = history
    if not content.questions:
        raise InputError(f"{', '.join(map(str, sources))}: no questions to report on")
    return content


def _get_run_directory(source: Path) -> Path:
    return get_generation_run_directory(source) if source.is_file() else source


def _validate_page_size(sources: Sequence[Path]) -> None:
    row_files = [_get_run_directory(source) / ROWS_NAME for source in sources]
    total_bytes = sum(file.stat().st_size for file in row_files if file.is_file())
    if total_bytes > MAX_PAGE_BYTES:
        raise InputError(
            f"the runs have {total_bytes >> 20} MB of results, but an HTML report holds at most "
            f"{MAX_PAGE_BYTES >> 20} MB; pass fewer runs, or write a .csv"
        )


class _SourceMerger:
    """Merges rows by (id, image, question). Sources that disagree on the gold answer get separate variants."""

    def __init__(self, image_directory: Path | None, with_calls: bool) -> None:
        self._image_directory = image_directory
        self._with_calls = with_calls
        self._run_directories: dict[str, Path] = {}
        self._analyses: list[AnalysisLabels] = []
        self._variants: dict[tuple[str, str, str], list[QuestionView]] = {}

    def add_source(self, name: str, source: Path) -> None:
        run_directory = _get_run_directory(source)
        image_directory = self._image_directory
        command = None
        rows: list[ResultRow] = []
        if not source.is_file() or run_directory.is_dir():  # a generated set may have been copied without its run
            manifest = read_manifest(run_directory)
            command = manifest.get("command")
            rows = read_merged_rows(run_directory, self._with_calls)
            if command == "analyze":
                self._analyses.append(AnalysisLabels(name, count_unfinished(manifest, len(rows))))
            recorded_directory = manifest.get("images")
            if image_directory is None and recorded_directory:
                image_directory = Path(recorded_directory)
        if command == "eval":
            self._run_directories[name] = run_directory
        if source.is_file():
            rows = list(_read_generated_rows(source, rows))
        rows_file = run_directory / ROWS_NAME
        for row in filter(None, map(_flatten_generated_row, rows)):
            new_question = build_question_view(row, rows_file)
            if command == "analyze":  # `apply_analysis_labels` decides whether its labels are used
                new_question["hops"] = new_question["type"] = None
            question = self._merge_question(new_question)
            if command == "analyze":
                self._analyses[-1].rows.append((question, row))
            _attach_image_files(question, row, image_directory)
            if command == "eval":
                question["results"][name] = build_result_view(row)
            else:
                _attach_annotation(question, row, name)

    def build_content(self) -> ReportContent:
        content = ReportContent(self._run_directories)
        conflicting_ids = []
        for key in sorted(self._variants, key=_get_sort_key):
            variants = self._variants[key]
            for index, question in enumerate(variants):
                question["hasGoldConflict"] = len(variants) > 1
                # The id alone is not enough, since rows without ids are numbered from 1 in every file.
                question["key"] = f"{question['id']}.{compute_fingerprint(key, index and question['gold'])[:8]}"
            content.questions += variants
            if len(variants) > 1:
                conflicting_ids.append(variants[0]["id"])
        if conflicting_ids:
            content.notes.append(
                f"The sources give {len(conflicting_ids)} of the questions, such as {conflicting_ids[0]}, different "
                "gold answers. Each gold answer has its own card."
            )
            logger.warning("%s", content.notes[-1])
        content.notes += apply_analysis_labels(content.questions, self._analyses)
        return content

    def _merge_question(self, new: QuestionView) -> QuestionView:
        """Merge `new` into the variant with a compatible gold answer, filling in what that lacks."""
        variants = self._variants.setdefault((new["id"], new["image"], new["question"]), [])
        question = next((variant for variant in variants if _has_compatible_gold(variant, new)), new)
        if question is new:
            variants.append(new)
        for key in ("gold", "choices", "hops", "type"):
            if question[key] is None:
                question[key] = new[key]
        question["metadata"] |= new["metadata"]
        return question


def _get_sort_key(key: tuple[str, str, str]) -> tuple[str, int, str]:
    """Sort by image, then by id with shorter ids first, so that 2 precedes 10."""
    question_id, image, _ = key
    return image, len(question_id), question_id


def _has_compatible_gold(first: QuestionView, second: QuestionView) -> bool:
    return first["gold"] is None or second["gold"] is None or first["gold"] == second["gold"]


def _attach_image_files(question: QuestionView, row: ResultRow, image_directory: Path | None) -> None:
    if image_directory and not question["files"]:
        question["files"] = [str(resolve_image_path(image_directory, name).absolute()) for name in question["images"]]
    if not question["digests"]:
        question["digests"] = (row.get("image_sha256") or "").split()


def _attach_annotation(question: QuestionView, row: ResultRow, source_name: str) -> None:
    annotation = {key: row[key] for key in _ANNOTATION_KEYS if key in row}
    question["annotations"].append({"source": source_name} | annotation)
    if "record" in row:
        question["record"] = row["record"]


def _read_generated_rows(file: Path, run_rows: list[ResultRow]) -> Iterator[ResultRow]:
    """Yield a row for each record of a generated set. The user may have edited it, so the run adds only prompts."""
    text = read_text(file)
    if get_first_character(text) != "{":
        raise InputError(f"{file}: is neither a run directory nor a file from generate or expand")
    run_rows_by_id = {row["id"]: row for row in run_rows if row.get("record")}
    for question_id, record, _ in iter_members(text, file):
        validate_record(_GeneratedRecord, record, file, f"question {question_id}, expected from generate or expand")
        run_row = run_rows_by_id.get(question_id, {})
        if run_row and any(run_row["record"][key] != record[key] for key in ("question", "imageId")):
            run_row = {}
        yield run_row | {"id": question_id, "record": record}


def _flatten_generated_row(row: ResultRow) -> ResultRow | None:
    """Lift the `record` of a row of `generate` or `expand` to the top level. Return None for a rejected question."""
    record = row.get("record")
    if record is None:
        return row if "image" in row else None
    return row | {
        "image": record.get("imageFile", f"{record['imageId']}.jpg"),
        "more_images": record.get("moreImages", []),
        "question": record["question"],
        "gold": record["answer"],
        "choices": record.get("choices"),
        "hops": record.get("hops") or len(record.get("chain", ())),
        "path": record.get("chain", []),
        "objects": record.get("chainObjects", []),
        "falseLinkIndex": 0 if record["answer"] == "no" and record.get("chainObjects") else None,
        "simpler": [record["original"]["question"]] if "original" in record else record.get("simplerQuestions", []),
    }
