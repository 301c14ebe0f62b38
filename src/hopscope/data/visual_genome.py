"""Convert an entry of Visual Genome's `relationships.json` to a scene graph in GQA's format."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import AliasChoices, AliasPath, Field

from hopscope.data.files import InputRecord, validate_record
from hopscope.data.image_loader import read_image_size
from hopscope.errors import ImageError


class _VisualGenomeObject(InputRecord):
    object_id: str
    name: str = Field(validation_alias=AliasChoices("name", AliasPath("names", 0)))
    x: float
    y: float
    w: float
    h: float


class _VisualGenomeRelationship(InputRecord):
    predicate: str
    subject: _VisualGenomeObject
    object: _VisualGenomeObject


class _VisualGenomeEntry(InputRecord):
    image_id: str = Field(validation_alias=AliasChoices("image_id", "id"))
    relationships: list[_VisualGenomeRelationship]


def convert_relationships(value: Any, file: Path, image_directory: Path | None) -> dict[str, Any]:
    """Convert the relationships of one image.

    Args:
        value: One parsed entry of the file.
        file: The file, for error messages.
        image_directory: Holds `IMAGE_ID.jpg`. The file has no image sizes, so without the image the size is the
            extent of the boxes.

    Returns:
        GQA's JSON record of the graph, with an additional `image_id`.

    Raises:
        InputError: If `value` is not such an entry.
    """
    entry = validate_record(_VisualGenomeEntry, value, file, "an entry of Visual Genome's relationships")
    objects: dict[str, dict[str, Any]] = {}
    for relationship in entry.relationships:
        for endpoint in (relationship.subject, relationship.object):
            record = endpoint.model_dump() | {"name": _normalize_label(endpoint.name), "relations": []}
            objects.setdefault(endpoint.object_id, record)
        relation = {"name": _normalize_label(relationship.predicate), "object": relationship.object.object_id}
        relations = objects[relationship.subject.object_id]["relations"]
        if relation not in relations:
            relations.append(relation)
    width = max([1, *(round(record["x"] + record["w"]) for record in objects.values())])
    height = max([1, *(round(record["y"] + record["h"]) for record in objects.values())])
    if image_directory:
        with suppress(ImageError):
            width, height = read_image_size(image_directory / f"{entry.image_id}.jpg")
    return {"image_id": entry.image_id, "width": width, "height": height, "objects": objects}


def _normalize_label(text: str) -> str:
    return " ".join(text.lower().split())
