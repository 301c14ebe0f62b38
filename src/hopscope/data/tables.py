"""Open any source of records as a `Table`: a file of a supported format, a directory, the hub, or Python objects."""

import re
from collections.abc import Callable, Collection, Container, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from hopscope.data.cells import normalize_column_name
from hopscope.data.column_names import KNOWN_COLUMN_NAMES, ROLE_COLUMN_NAMES
from hopscope.data.field_paths import extract_fields, is_field_path
from hopscope.data.files import RECORD_ERRORS, compute_file_sha256, compute_text_sha256, locate_error, read_text
from hopscope.data.formats.arrow_tables import (
    iter_parquet_records,
    iter_python_records,
    join_image_config,
    load_hub_dataset,
    load_image_config,
)
from hopscope.data.formats.batch_outputs import flatten_batch_output, is_batch_output
from hopscope.data.formats.chat_messages import find_transcript_column, flatten_conversation
from hopscope.data.formats.delimited import parse_delimited
from hopscope.data.formats.inspect_logs import (
    flatten_inspect_sample,
    is_inspect_sample,
    iter_eval_archive,
    select_first_epoch,
)
from hopscope.data.formats.json_tables import parse_json_table
from hopscope.data.formats.label_studio import LabelStudioFlattener, is_label_studio_task
from hopscope.data.formats.records import LocatedRecords, RecordStream, number_records
from hopscope.data.formats.spreadsheets import read_spreadsheet
from hopscope.data.json_files import get_first_character
from hopscope.errors import InputError

_INDEX_FILE_NAMES = ("metadata.jsonl", "metadata.csv", "metadata.parquet")
_HUB_NAME = re.compile(r"([\w-][\w.-]*/[\w.-]+)((?::[^:/]+){0,2})")
_FILE_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".gz", ".xlsx", ".parquet", ".eval")

RecordFlattener = Callable[[dict[str, Any]], Iterable[dict[str, Any]]]


@dataclass(frozen=True)
class Table:
    """A stream of records, which can be iterated once.

    Attributes:
        file: The source, for messages and as the default location of images.
        kind: The name of the format, such as "JSON" or "CSV".
        records: Each record with its location, such as "line 3", or with its id if `is_keyed_by_id`.
        is_keyed_by_id: Whether the source maps ids to records.
        first_record: The first record, or None if there is none.
        header: What the source holds beside its records.
        sha256: The content hash. None if there is no single file, and for Parquet, which is too large to read twice.
    """

    file: Path
    kind: str
    records: LocatedRecords
    is_keyed_by_id: bool
    first_record: Any
    header: dict[str, Any] = field(default_factory=dict)
    sha256: str | None = None

    def has_columns(self, *names: str) -> bool:
        """Return whether the first record has all of these normalized column `names`."""
        if not isinstance(self.first_record, dict):
            return False
        return set(names) <= set(map(normalize_column_name, self.first_record))

    def format_location(self, key: str) -> str:
        """Return the location for an error message, given the first item of a pair in `records`."""
        return f"question {key}" if self.is_keyed_by_id else key


def read_table(
    source: Any, named_columns: Collection[str] = (), *, known_ids: Container[str] = (), join_images: bool = False
) -> Table:
    """Open a source of records, and flatten those in a known nested layout.

    Args:
        source: A file; a directory; `owner/name`, `owner/name:split` or `owner/name:config:split` on the hub, or the
            same after a directory; or an in-memory table.
        named_columns: Columns that the user or a task named. They identify the header, and each that is a field path
            becomes a column.
        known_ids: Sample ids, by which a CSV file of predictions without a header is recognized.
        join_images: Whether to add an `image` column from a second hub config, if the records have only image ids.

    Returns:
        The table. Only its first record has been parsed, where the format allows that.

    Raises:
        InputError: If the source can't be read.
    """
    known_columns = KNOWN_COLUMN_NAMES | {normalize_column_name(name) for name in named_columns}
    if isinstance(source, str | Path):
        table = _open_path(Path(source), known_columns, known_ids, join_images)
    else:
        table = build_table(Path("the examples"), type(source).__name__, iter_python_records(source))
    return _flatten_table(table, [name for name in named_columns if is_field_path(name)])


def build_table(file: Path, kind: str, records: RecordStream | Iterable[Any], sha256: str | None = None) -> Table:
    """Create a table from a format reader's stream, or from plain records, which are numbered as rows."""
    stream = records if isinstance(records, RecordStream) else RecordStream(number_records(records))
    table = Table(file, kind, stream.records, stream.is_keyed_by_id, None, stream.header, sha256)
    return _replace_records(table, stream.records)


def _replace_records(table: Table, records: LocatedRecords) -> Table:
    head = list(islice(records, 1))
    return replace(table, records=chain(head, records), first_record=head[0][1] if head else None)


def _open_path(path: Path, known_columns: Collection[str], known_ids: Container[str], join_images: bool) -> Table:
    if path.is_dir():
        index_file = next((path / name for name in _INDEX_FILE_NAMES if (path / name).is_file()), None)
        if index_file:
            return _open_file(index_file, known_columns, known_ids)
        table = _open_hub_dataset(path, str(path), [], join_images)
        return _join_sibling_images(table, path) if join_images else table
    hub_name = _HUB_NAME.fullmatch(path.as_posix())
    if hub_name and not path.parent.exists() and not hub_name[1].lower().endswith(_FILE_SUFFIXES):
        return _open_hub_dataset(path, hub_name[1], hub_name[2].split(":")[1:], join_images)
    directory, _, selection = str(path).partition(":")
    if selection and not path.exists() and Path(directory).is_dir():
        return _open_hub_dataset(Path(directory), directory, selection.split(":")[:2], join_images)
    table = _open_file(path, known_columns, known_ids)
    return _join_sibling_images(table, path.parent) if join_images and table.kind == "Parquet" else table


def _open_file(file: Path, known_columns: Collection[str], known_ids: Container[str]) -> Table:
    suffix = file.suffix.lower()
    if suffix == ".parquet":
        return build_table(file, "Parquet", iter_parquet_records(file))
    if suffix in (".xls", ".ods"):
        raise InputError(f"{file}: spreadsheets are read in xlsx format; save it as .xlsx or .csv")
    if suffix in (".xlsx", ".xlsm"):
        return build_table(file, "a spreadsheet", read_spreadsheet(file, known_columns), compute_file_sha256(file))
    if suffix == ".eval":
        table = build_table(file, "JSON", RecordStream(iter_eval_archive(file)))
        return replace(table, sha256=compute_file_sha256(file))
    text = read_text(file)
    suffixes = "".join(file.suffixes[-2:]).lower().removesuffix(".gz")
    starts_as_json = get_first_character(text) in "[{" and not suffixes.endswith((".csv", ".tsv"))
    if starts_as_json or suffixes.endswith(("json", "jsonl")):
        return build_table(file, "JSON", parse_json_table(text, file, known_columns), compute_text_sha256(text))
    return build_table(file, "CSV", parse_delimited(text, file, known_columns, known_ids), compute_text_sha256(text))


def _open_hub_dataset(file: Path, name: str, selection: list[str], join_images: bool) -> Table:
    """`selection` is empty, a split or a config, or a config and a split."""
    config = selection[0] if len(selection) == 2 else None
    dataset, config, split = load_hub_dataset(name, config, selection[-1] if selection else None)
    table = build_table(file, "a Hugging Face data set", iter_python_records(dataset))
    table = replace(table, header={"config": config, "split": split})
    return _join_images(table, name, config, split) if join_images and config else table


def _join_sibling_images(table: Table, config_directory: Path) -> Table:
    """Join images if `config_directory` is one config in a local copy of a hub repository."""
    config_directory = config_directory.absolute()
    return _join_images(table, str(config_directory.parent), config_directory.name, None)


def _join_images(table: Table, name: str, config: str, split: str | None) -> Table:
    if not table.has_columns("image_id") or any(map(table.has_columns, ROLE_COLUMN_NAMES["image"])):
        return table
    images = load_image_config(name, config, split)
    if images is None:
        return table
    return _replace_records(table, join_image_config(table.records, images, table.file))


def _flatten_table(table: Table, field_paths: list[str]) -> Table:
    first_record = table.first_record if isinstance(table.first_record, dict) else {}
    flatten: RecordFlattener | None = None
    if is_inspect_sample(first_record):
        table = replace(table, kind="an Inspect log", records=select_first_epoch(table.records, table.file))
        flatten = flatten_inspect_sample
    elif is_label_studio_task(first_record):
        tasks = list(table.records)
        table = replace(table, kind="a Label Studio export", records=iter(tasks))
        try:
            flatten = LabelStudioFlattener([task for _, task in tasks]).flatten_task
        except RECORD_ERRORS as error:
            raise locate_error(error, table.file) from None
    elif is_batch_output(first_record):
        table = replace(table, kind="a batch output")
        flatten = flatten_batch_output
    elif find_transcript_column(first_record):
        table = replace(table, kind=f"{table.kind} conversations")
        flatten = flatten_conversation
    if flatten is None and not field_paths:
        return table
    return _replace_records(table, _iter_flattened(table, flatten, field_paths))


def _iter_flattened(table: Table, flatten: RecordFlattener | None, field_paths: list[str]) -> Iterator[tuple[str, Any]]:
    for key, record in table.records:
        if not isinstance(record, dict):
            yield key, record
            continue
        try:
            fields = extract_fields(record, field_paths)
            flattened_records = list(flatten(record)) if flatten else [record]
        except RECORD_ERRORS as error:
            raise locate_error(error, table.file, table.format_location(key)) from None
        # A field path selects one value of the original record, so the record isn't split into several.
        for flattened in flattened_records[:1] if fields else flattened_records:
            yield key, flattened | fields
