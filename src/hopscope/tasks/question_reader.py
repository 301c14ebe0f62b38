"""Read any source of questions into a `Dataset`: detect its task, join its gold answers, and parse each record."""

import hashlib
import logging
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, TypedDict

from hopscope.core.sample import Sample
from hopscope.data.cells import normalize_column_name, parse_id
from hopscope.data.field_paths import get_root_column, is_field_path
from hopscope.data.files import RECORD_ERRORS, locate_error, suspend_garbage_collection
from hopscope.data.formats.spreadsheets import HAS_PICTURES_KEY
from hopscope.data.tables import Table, build_table, read_table
from hopscope.errors import InputError
from hopscope.tasks.column_roles import (
    ColumnOverrides,
    ColumnResolver,
    ColumnsByRole,
    format_column_names,
    list_override_columns,
    parse_column_overrides,
)
from hopscope.tasks.dataset import Dataset
from hopscope.tasks.gold_choices import detect_index_base
from hopscope.tasks.gold_steps import attach_question_steps
from hopscope.tasks.registry import TASKS, detect_task
from hopscope.tasks.sample_validation import make_ids_unique, validate_placeholders
from hopscope.tasks.task import Task
from hopscope.user_code import resolve_object

logger = logging.getLogger(__name__)


class ReadOptions(TypedDict, total=False):
    """The options of `read_questions` that every command with data accepts."""

    task: str | type[Task] | None
    columns: ColumnOverrides
    answers: str | Path | None
    multiple_choice: bool
    limit: int | None


@suspend_garbage_collection()
def read_questions(
    data: Any,
    *,
    task: str | type[Task] | None = None,
    columns: ColumnOverrides = None,
    answers: str | Path | None = None,
    multiple_choice: bool = False,
    limit: int | None = None,
    keep_images: bool = True,
    quietly: bool = False,
) -> Dataset:
    """Read questions, and log one line that says how they were read.

    Args:
        data: A file, a directory, a data set on the hub, a list of examples, a DataFrame or a `datasets.Dataset`.
        task: A benchmark's name, `file.py:Class` or a `Task` subclass. By default it is detected from the content.
        columns: The columns that have no known name, by role: `{"answer": "truth"}` or `["answer=truth"]`. A column
            may be a field path such as `meta.labels[0]`, and `image` may have several.
        answers: A second file, whose records hold the gold answers and are joined by id.
        multiple_choice: Selects the multiple-choice setting of a benchmark that has two.
        limit: Reads only this many questions.
        keep_images: Whether a model will get the samples. If so, embedded images are copied to the cache directory,
            and each sample must have its question and every image that it refers to.
        quietly: Suppresses the log line.

    Returns:
        The samples, with their task and its default metric.

    Raises:
        InputError: If the source can't be read, a record is invalid, or a column's role is ambiguous.
    """
    if limit is not None and limit < 1:
        raise InputError(f"limit must be 1 or more, got {limit}")
    if isinstance(data, Dataset):
        return replace(data, examples=data.examples[:limit])
    overrides = {role: names for role, names in parse_column_overrides(columns).items() if role != "prediction"}
    task_class = _resolve_task(task) if task else None
    named_columns = list_override_columns(
        parse_column_overrides(task_class.columns if task_class else None) | overrides
    )
    table = _open_questions(data, task_class, named_columns, keep_images)
    if table.first_record is None:
        raise InputError(f"{table.file}: has no questions")
    if task_class is None:
        # A file whose question or image column has to be named is no benchmark's official file.
        task_class = Task if overrides.keys() & {"question", "image"} else detect_task(table)
    gold_table = read_table(answers, named_columns) if answers else None
    header = {**(gold_table.header if gold_table else {}), **table.header, "file_name": table.file.name}
    resolver = ColumnResolver(parse_column_overrides(task_class.columns) | overrides)
    task_instance = task_class(header, resolver, multiple_choice, keep_images)

    samples, has_ids = _parse_samples(table, gold_table, task_instance, overrides, limit)
    has_choices = any(sample.choices for sample in samples)
    if multiple_choice and not has_choices:
        raise InputError(f"{table.file}: has no choices, so it has no multiple-choice setting")
    if keep_images and table.header.get(HAS_PICTURES_KEY) and not any(sample.image for sample in samples):
        raise InputError(
            f"{table.file}: has pictures on its sheets, which are not read; save them as files, and give their paths "
            "in a column named image"
        )
    dataset = Dataset(
        file=table.file,
        task=task_instance,
        sha256=table.sha256 or _compute_samples_sha256(samples),
        examples=samples,
        metric=task_instance.get_default_metric(samples),
        multiple_choice=has_choices,
        has_ids=has_ids,
        named_columns=overrides,
    )
    if not quietly:
        logger.info("%s", _describe_reading(dataset, table, resolver))
    return dataset


def _resolve_task(task: str | type[Task]) -> type[Task]:
    task_class = resolve_object(task, "task", TASKS)
    if not (isinstance(task_class, type) and issubclass(task_class, Task)):
        raise InputError(f"{task}: is not a subclass of hopscope.Task")
    return task_class


def _open_questions(
    data: Any, task_class: type[Task] | None, named_columns: Collection[str], join_images: bool
) -> Table:
    """Open the source with a benchmark's own reader if one accepts it, and otherwise as a generic table."""
    if isinstance(data, str | Path):
        for candidate in [task_class] if task_class else TASKS.values():
            records = candidate.read_records(Path(data))
            if records is not None:
                return build_table(Path(data), f"{candidate.name} files", records)
    return read_table(data, named_columns, join_images=join_images)


def _parse_samples(
    table: Table, gold_table: Table | None, task: Task, overrides: ColumnsByRole, limit: int | None
) -> tuple[list[Sample], bool]:
    """Return the finalized samples, and whether the file gives them ids."""
    samples: list[Sample] = []
    seen_columns: dict[str, None] = {}
    has_ids = table.is_keyed_by_id
    gold_path = overrides.get("answer")
    for key, record in islice(_iter_records(table, gold_table, task), limit):
        try:
            seen_columns |= dict.fromkeys(record)
            if isinstance(gold_path, str) and is_field_path(gold_path) and gold_path in record:
                record = _remove_gold_container(record, gold_path)
            sample = attach_question_steps(task.sample(record), record, task.roles)
            has_ids = has_ids or bool(sample.id)
            if table.is_keyed_by_id or not sample.id:
                sample = replace(sample, id=key if table.is_keyed_by_id else str(len(samples) + 1))
            if task.keep_images:
                _validate_question(sample, record, task.roles)
        except RECORD_ERRORS as error:
            raise locate_error(error, table.file, table.format_location(key)) from None
        if sample.path_error:
            logger.warning("%s, question %s: no hop count: %s", table.file, sample.id, sample.path_error)
        samples.append(sample)
    try:
        _validate_overrides(overrides, seen_columns, task.roles)
        samples = make_ids_unique(samples)
        if task.choice_index_base is None:
            task.choice_index_base = detect_index_base(samples, task.has_lettered_choices)
        samples = task.finalize_samples(samples)
    except RECORD_ERRORS as error:
        raise locate_error(error, table.file) from None
    if not samples:
        raise InputError(f"{table.file}: has no questions")
    for sample in samples if task.keep_images else ():
        try:
            validate_placeholders(sample)
        except ValueError as error:
            raise locate_error(error, table.file, f"question {sample.id}") from None
    return samples, has_ids


def _iter_records(table: Table, gold_table: Table | None, task: Task) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield one record for each sample, with the columns of its gold record."""
    gold_records = _index_gold_records(gold_table, task.roles.overrides) if gold_table else {}
    for key, record in table.records:
        try:
            if table.is_keyed_by_id and not isinstance(record, dict) and not task.keep_images:
                record = {"answer": record}  # an answer key
            if not isinstance(record, dict):
                raise ValueError(f"expected a row with named columns, not a {type(record).__name__}")
            if gold_table:
                sample_id = key if table.is_keyed_by_id else _get_record_id(record, task.roles)
                if sample_id not in gold_records:
                    raise ValueError(f"{gold_table.file} has no row for question {sample_id}")
                record = record | gold_records[sample_id]
            expanded_records = task.expand_record(record)
        except RECORD_ERRORS as error:
            raise locate_error(error, table.file, table.format_location(key)) from None
        for expanded in expanded_records:
            yield key, expanded


def _index_gold_records(gold_table: Table, overrides: ColumnsByRole) -> dict[str, dict[str, Any]]:
    resolver = ColumnResolver(overrides)
    records_by_id: dict[str, dict[str, Any]] = {}
    for key, value in gold_table.records:
        record = value if isinstance(value, dict) else {"answer": value}
        try:
            sample_id = key if gold_table.is_keyed_by_id else _get_record_id(record, resolver)
            if sample_id in records_by_id:
                raise ValueError(f"a second row for question {sample_id}")
        except ValueError as error:
            raise locate_error(error, gold_table.file, gold_table.format_location(key)) from None
        records_by_id[sample_id] = record
    return records_by_id


def _get_record_id(record: dict[str, Any], resolver: ColumnResolver) -> str:
    column = resolver.find_column("id", record)
    if column is None:
        raise resolver.build_missing_error("id", record)
    return parse_id(record[column])


def _remove_gold_container(record: dict[str, Any], gold_path: str) -> dict[str, Any]:
    """Remove the column in which the gold answer is nested, so that `--input` can't pass it to a program."""
    root = get_root_column(gold_path)
    return {column: cell for column, cell in record.items() if normalize_column_name(column) != root}


def _validate_question(sample: Sample, record: dict[str, Any], resolver: ColumnResolver) -> None:
    """Require a question, or a caption that is the input of path extraction and not the description of an image."""
    if sample.question or (sample.caption and (sample.path is not None or not sample.image)):
        return
    if resolver.find_column("question", record):
        raise ValueError("its question is empty")
    raise resolver.build_missing_error("question", record)


def _validate_overrides(overrides: ColumnsByRole, seen_columns: Collection[str], resolver: ColumnResolver) -> None:
    seen_names = {normalize_column_name(column) for column in seen_columns}
    for role, names in overrides.items():
        if not seen_names.issuperset(map(normalize_column_name, list_override_columns({role: names}))):
            raise resolver.build_missing_error(role, seen_columns)


def _compute_samples_sha256(samples: list[Sample]) -> str:
    # Stored runs have the hash of samples without these two fields, and must stay comparable with new ones.
    text = repr(samples).replace(", hint=None", "").replace(", question_steps=()", "")
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def _describe_reading(dataset: Dataset, table: Table, resolver: ColumnResolver) -> str:
    row_count = len(dataset.examples)
    line = f"Read {row_count:,} {'row' if row_count == 1 else 'rows'} of {dataset.file} as {table.kind}"
    if "sheet_name" in table.header:
        line += f" (sheet {table.header['sheet_name']})"
    line += f", task {dataset.format}"
    if resolver.used_columns:
        line += f" ({resolver.format_used_columns()})"
    imageless_count = sum(not sample.image for sample in dataset.examples)
    if imageless_count:
        line += f"; {imageless_count:,} have no image"
    unused = [column for column in dataset.get_metadata_columns() if not resolver.is_used(column)]
    if unused:
        return f"{line}; unused, and kept for --by: {format_column_names(unused)}."
    return f"{line}; no column is unused."
