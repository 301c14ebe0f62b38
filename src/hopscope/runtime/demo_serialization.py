"""Convert a predictor's demos to and from the JSON of a saved program, in which an image is a path and a hash."""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import dspy
from pydantic import ConfigDict, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from hopscope.data.files import InputRecord, validate_record, write_atomically
from hopscope.data.image_file import ImageFile, is_image, is_image_field, map_images, to_lazy_image
from hopscope.data.image_loader import LazyImage
from hopscope.data.serialization import to_serializable
from hopscope.errors import ImageError, InputError, format_unknown_name, format_validation_error

IMAGE_KEY = "$image"  # marks an image inside a field whose type is not an image
ImageSerializer = Callable[[Any], Any]  # converts an image to the JSON value that represents it
_FILE_NAME_DIGEST_LENGTH = 12

_get_type_adapter: Callable[[Any], TypeAdapter[Any]] = lru_cache(maxsize=256)(TypeAdapter)


class ImageReference(InputRecord):
    """An image's path relative to the saved program, and optionally the hash that its content must have."""

    model_config = ConfigDict(extra="forbid")
    path: str
    sha256: str | None = None


def serialize_demos(
    demos: Iterable[Mapping[str, Any]], signature: type[dspy.Signature], serialize_image: ImageSerializer
) -> list[dict[str, Any]]:
    """Convert demos to JSON.

    Args:
        demos: A predictor's demos.
        signature: Its signature.
        serialize_image: Converts each image.

    Returns:
        The demos, without what no prompt would show: keys outside the signature, and demos that lack all inputs or all
        outputs.
    """
    return [
        {
            name: _serialize_value(demo[name], field, serialize_image)
            for name, field in signature.fields.items()
            if demo.get(name) is not None
        }
        for demo in demos
        if _has_input_and_output(demo, signature)
    ]


def deserialize_demos(
    demos: Iterable[Mapping[str, Any]], signature: type[dspy.Signature], file: Path, location: str
) -> list[dspy.Example]:
    """Validate JSON demos, and convert them to DSPy examples.

    Args:
        demos: The demos as JSON.
        signature: The signature of their predictor.
        file: The saved program, which image paths are relative to.
        location: Where the demos are in `file`, for error messages.

    Returns:
        One example for each demo.

    Raises:
        InputError: If a field is unknown or has the wrong type, a demo is incomplete, or an image is invalid.
    """
    fields = signature.fields
    examples = []
    for number, demo in enumerate(demos, start=1):
        demo_location = f"{location}, demonstration {number}"
        for name in demo:
            if name not in fields:
                raise InputError(f"{file}, {demo_location}: {format_unknown_name('field', name, fields)}")
        if not _has_input_and_output(demo, signature):
            raise InputError(f"{file}, {demo_location}: needs an input and an output of {signature.signature}")
        values = {
            name: _deserialize_value(value, fields[name], file, f"{demo_location}, {name}")
            for name, value in demo.items()
        }
        examples.append(dspy.Example(**values))
    return examples


def copy_demo_image(image: Any, program_file: Path) -> dict[str, str]:
    """Copy an image into the `NAME.images` directory beside a saved program.

    Args:
        image: An image of a demo.
        program_file: The path of the saved program.

    Returns:
        The copy's `ImageReference` as JSON.

    Raises:
        ImageError: If the image cannot be decoded.
    """
    lazy_image = to_lazy_image(image)
    lazy_image.validate()
    short_digest = lazy_image.digest[:_FILE_NAME_DIGEST_LENGTH]
    if isinstance(lazy_image.source, Path):
        stem = re.sub(f"-{short_digest}$", "", lazy_image.source.stem)  # saving again must not repeat the digest
        name = f"{stem}-{short_digest}{lazy_image.source.suffix}"
    else:
        name = f"{short_digest}.{lazy_image.detect_format().lower()}"
    directory = program_file.with_suffix(".images")
    write_atomically(directory / name, lazy_image.read_bytes())
    return {"path": f"{directory.name}/{name}", "sha256": lazy_image.digest}


def _has_input_and_output(demo: Mapping[str, Any], signature: type[dspy.Signature]) -> bool:
    has_input = any(demo.get(name) is not None for name in signature.input_fields)
    has_output = any(demo.get(name) is not None for name in signature.output_fields)
    return has_input and has_output


def _serialize_value(value: Any, field: FieldInfo, serialize_image: ImageSerializer) -> Any:
    if is_image_field(field) and isinstance(value, list):
        return [_serialize_value(item, field, serialize_image) for item in value]
    if is_image_field(field) and (is_image(value) or isinstance(value, Path)):
        return serialize_image(value)
    if isinstance(value, dspy.History):
        value = value.messages
    return to_serializable(map_images(value, lambda image: {IMAGE_KEY: serialize_image(image)}))


def _deserialize_value(value: Any, field: FieldInfo, file: Path, location: str) -> Any:
    if value is None:
        return None
    with_images = _load_marked_images(value, file, location)
    if with_images != value:  # the prompt shows it as JSON, whatever its original type was
        return with_images
    if is_image_field(field):
        return _load_images(value, file, location)
    expected_type: Any = field.annotation
    if expected_type is dspy.History or dspy.Type.extract_custom_type_from_annotation(expected_type):
        return value  # histories and tools are only formatted into the prompt
    if isinstance(value, str | int | float) and expected_type in (str, list[str]):
        # Accept what users type: a number or a boolean for a text answer, and a rationale as one string.
        text = _format_scalar(value)
        return text if expected_type is str else [text]
    try:
        return _get_type_adapter(expected_type).validate_python(value)
    except ValidationError as error:
        raise InputError(f"{file}, {location}: {format_validation_error(error)}") from None


def _format_scalar(value: str | float) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return str(value)


def _load_marked_images(value: Any, file: Path, location: str) -> Any:
    """Replace each `{"$image": ...}` in a JSON value with the image."""
    if isinstance(value, list):
        return [_load_marked_images(item, file, location) for item in value]
    if not isinstance(value, dict):
        return value
    if value.keys() == {IMAGE_KEY}:
        return _load_images(value[IMAGE_KEY], file, location)
    return {key: _load_marked_images(item, file, location) for key, item in value.items()}


def _load_images(value: Any, file: Path, location: str) -> Any:
    if isinstance(value, list):
        return [_load_images(item, file, location) for item in value]
    reference = validate_record(ImageReference, {"path": value} if isinstance(value, str) else value, file, location)
    path = file.parent / reference.path.replace("\\", "/")
    try:
        lazy_image = LazyImage.from_path(path)
        if reference.sha256:
            lazy_image.detect_format()  # it was decoded when it was saved, and the hash shows that it is unchanged
        else:
            lazy_image.validate()
    except ImageError as error:
        raise InputError(f"{file}, {location}: {error}") from error
    if reference.sha256 and reference.sha256.lower() != lazy_image.digest:
        raise InputError(f"{file}, {location}: {path} is not the image that was saved; restore it or delete its sha256")
    return ImageFile(path)
