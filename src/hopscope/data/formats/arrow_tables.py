"""Read Parquet files, Hugging Face data sets and in-memory tables, and join images from a second hub config."""

import logging
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from hopscope.data.cells import normalize_column_name, parse_id
from hopscope.data.embedded_images import extract_image_names
from hopscope.data.formats.records import LocatedRecords
from hopscope.errors import InputError

logger = logging.getLogger(__name__)

_BATCH_SIZE = 16  # small, because each row may hold an image
_SAVED_DATASET_MARKERS = ("state.json", "dataset_dict.json")


def iter_parquet_records(file: Path) -> Iterator[dict[str, Any]]:
    """Stream the rows of a Parquet file, with class labels as their names, or raise `InputError`."""
    import pyarrow
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False) as parquet_file:
            batches = parquet_file.iter_batches(_BATCH_SIZE, use_threads=False)
            yield from _iter_batch_records(batches, parquet_file.schema_arrow)
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{file}: can't be read as Parquet: {error}") from error


def iter_python_records(source: Any) -> Iterator[Any]:
    """Iterate over an in-memory table.

    Args:
        source: A `datasets.Dataset`, a DataFrame, or an iterable of mappings such as `dspy.Example`.

    Yields:
        Each row as a dict. An item that is no mapping is yielded as it is.

    Raises:
        InputError: If `source` has another type.
    """
    if hasattr(source, "with_format"):  # the Arrow format yields images without decoding them
        yield from _iter_batch_records(source.with_format("arrow").iter(_BATCH_SIZE), source.features.arrow_schema)
    elif hasattr(source, "itertuples"):
        has_named_index = source.index.name and source.index.name not in source  # it may be the id
        frame = source.reset_index() if has_named_index else source
        yield from frame.astype(object).where(frame.notna(), None).rename(columns=str).to_dict("records")
    elif isinstance(source, Iterable) and not isinstance(source, dict | bytes):
        yield from (dict(row.items()) if hasattr(row, "items") else row for row in source)
    else:
        raise InputError(
            f"expected a file, a list of examples, a DataFrame or a Dataset, not a {type(source).__name__}"
        )


def load_hub_dataset(name: str, config: str | None, split: str | None) -> tuple[Any, str | None, str]:
    """Load one split of a Hugging Face data set. None of its code is run.

    Args:
        name: `owner/name` on the hub, or a local directory.
        config: The config, or None for the default one.
        split: The split, or None if there is only one. Without `config`, it may also name a config.

    Returns:
        The `datasets.Dataset`, the config and the split.

    Raises:
        InputError: If it can't be loaded, or `split` doesn't select one split.
    """
    import datasets

    try:
        loaded = _load_splits(name, config, split)
    except Exception as error:
        if split and not config and _has_config(name, split):
            return load_hub_dataset(name, split, None)
        raise InputError(f"{name}: is no file, and can't be loaded as a Hugging Face data set: {error}") from error
    if not isinstance(loaded, datasets.DatasetDict):
        return loaded, config, split or ""
    splits = [str(key) for key in loaded]
    if split not in splits and (split or len(splits) > 1):
        example = ":".join(filter(None, [name, config, splits[0]]))
        raise InputError(f"{name}: has the splits {', '.join(splits)}; name one, as in {example}")
    return loaded[split or splits[0]], config, split or splits[0]


def load_image_config(name: str, config: str, split: str | None) -> Any:
    """Load the config that holds the images of another: `PREFIX_images` for `PREFIX_instructions` and the like.

    Args:
        name: `owner/name` on the hub, or a local directory.
        config: The config of the questions.
        split: Their split, or None for all splits.

    Returns:
        A `datasets.Dataset`, or None if there is no such config.
    """
    import datasets

    prefix = config.rpartition("_")[0]
    image_config = f"{prefix}_images"
    directory = Path(name, image_config)
    if not prefix or image_config == config or (Path(name).is_dir() and not _has_config(name, image_config)):
        return None
    try:
        parquet_files = sorted(map(str, directory.glob("*.parquet")))
        if parquet_files and not split:
            return datasets.Dataset.from_parquet(parquet_files)
        return load_hub_dataset(name, image_config, split)[0]
    except Exception as error:
        logger.warning("%s: the images of %s can't be loaded from the config %s: %s", name, config, image_config, error)
        return None


def join_image_config(records: LocatedRecords, images: Any, file: Path) -> LocatedRecords:
    """Add an `image` column to records that have an `image_id`.

    Args:
        records: The questions.
        images: A `datasets.Dataset` with the columns `image`, and `id` or `image_id`.
        file: The source of the questions, for error messages.

    Yields:
        Each record with the name of its image, which has been copied to the cache directory.

    Raises:
        InputError: If `images` lacks those columns, or a record's image.
    """
    columns = {normalize_column_name(column): column for column in images.column_names}
    id_column = columns.get("image_id", columns.get("id"))
    if id_column is None or "image" not in columns:
        raise InputError(f"{file}: its image config needs the columns id and image, and has {', '.join(columns)}")
    arrow_rows = images.with_format("arrow")
    image_ids = images.select_columns([id_column]).with_format("arrow")[:][id_column].to_pylist()
    row_indexes = {parse_id(image_id): index for index, image_id in enumerate(image_ids)}

    @cache
    def extract_image(row_index: int) -> list[str]:
        return extract_image_names(arrow_rows[row_index][columns["image"]][0].as_py(), keep=True)

    for location, record in records:
        image_id = next(parse_id(cell) for name, cell in record.items() if normalize_column_name(name) == "image_id")
        names = extract_image(row_indexes[image_id]) if image_id in row_indexes else []
        if not names:
            raise InputError(f"{file}, {location}: its image {image_id} is not in the image config")
        yield location, record | {"image": names[0]}


def _load_splits(name: str, config: str | None, split: str | None) -> Any:
    import datasets

    if config and Path(name, config).is_dir() and not _declares_configs(Path(name)):
        name = str(Path(name, config))
        config = None
    if any(Path(name, marker).is_file() for marker in _SAVED_DATASET_MARKERS):
        return datasets.load_from_disk(name)
    return datasets.load_dataset(name, config, split=split)


def _has_config(name: str, config: str) -> bool:
    import datasets

    if Path(name).is_dir() and not _declares_configs(Path(name)):
        return Path(name, config).is_dir()
    try:
        return config in datasets.get_dataset_config_names(name)
    except Exception:  # the data set itself is unavailable, which the caller reports
        return False


def _declares_configs(directory: Path) -> bool:
    """Return whether the data set card lists configs. Without one, a copy has a subdirectory for each config."""
    card = directory / "README.md"
    return card.is_file() and "\nconfigs:" in card.read_text(encoding="utf-8", errors="replace")


def _iter_batch_records(batches: Iterable[Any], schema: Any) -> Iterator[dict[str, Any]]:
    class_names = _read_class_names(schema)
    for batch in batches:
        for record in batch.to_pylist():
            for column, names in class_names.items():
                label = record[column]
                record[column] = names[label] if label is not None and label >= 0 else None
            yield record


def _read_class_names(schema: Any) -> dict[str, list[str]]:
    """Return the names of each `ClassLabel` column. Hugging Face stores indexes in rows, and names in the schema."""
    if b"ClassLabel" not in (schema.metadata or {}).get(b"huggingface", b""):
        return {}
    from datasets import ClassLabel, Features

    features = Features.from_arrow_schema(schema)
    return {column: feature.names for column, feature in features.items() if isinstance(feature, ClassLabel)}
