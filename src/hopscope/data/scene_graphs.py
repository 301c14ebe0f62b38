"""Read scene graphs: GQA's JSON object of graphs by image id, Visual Genome's relationships, or CLEVR's scenes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from pydantic import Field, model_validator

from hopscope.data.clevr import convert_clevr_scene, is_clevr_scene, read_image_name
from hopscope.data.files import InputRecord, compute_text_sha256, read_text, suspend_garbage_collection, validate_record
from hopscope.data.json_files import JsonMember, decode_value, get_first_character, iter_members
from hopscope.data.visual_genome import convert_relationships
from hopscope.errors import InputError

DANGLING_RELATION_MESSAGE = "which is not in the graph"


# GQA's training graphs have five million relations and objects, which take gigabytes as pydantic models.
@dataclass(slots=True)
class Relation:
    """An edge from the object that holds it to the object whose id is `object`."""

    name: str
    object: str


@dataclass(slots=True)
class SceneObject:
    """A node of a scene graph, with its box in pixels: left edge, top edge, width and height.

    Attributes:
        properties: In a complete graph, the value of each property that a question may ask for, such as "color".
        category: In a complete graph, the generic noun that matches this object and all others of its category.
    """

    name: str
    x: float
    y: float
    w: float
    h: float
    attributes: list[str] = field(default_factory=list)
    relations: list[Relation] = field(default_factory=list)
    properties: dict[str, str] = field(default_factory=dict)
    category: str = "object"

    @classmethod
    def from_normalized_box(cls, name: str, box: tuple[float, ...], width: int, height: int) -> Self:
        """Create an object without attributes or relations.

        Args:
            name: The object's name.
            box: Left, top, right and bottom, as fractions of the image.
            width: The image's width in pixels.
            height: The image's height in pixels.

        Returns:
            The object, with its box rounded to pixels.
        """
        scales = (width, height, width, height)
        left, top, right, bottom = (round(edge * scale) for edge, scale in zip(box, scales, strict=True))
        return cls(name, left, top, right - left, bottom - top)


class SceneGraph(InputRecord):
    """The objects of one image by id, and the image's size in pixels.

    Attributes:
        complete: Whether the graph lists every object with all its properties, and every true pair of each relation
            that it names. What such a graph omits is false.
    """

    width: int = Field(gt=0)
    height: int = Field(gt=0)
    objects: dict[str, SceneObject]
    complete: bool = False

    @model_validator(mode="after")
    def _validate_relation_targets(self) -> Self:
        for object_id, scene_object in self.objects.items():
            for relation in scene_object.relations:
                if relation.object not in self.objects:
                    raise ValueError(f"object {object_id} is related to {relation.object}, {DANGLING_RELATION_MESSAGE}")
        return self

    def get_normalized_box(self, scene_object: SceneObject) -> tuple[float, float, float, float]:
        """Return left, top, right and bottom as fractions of the image. They may lie outside 0 to 1."""
        right = scene_object.x + scene_object.w
        bottom = scene_object.y + scene_object.h
        return scene_object.x / self.width, scene_object.y / self.height, right / self.width, bottom / self.height


class SceneGraphFile(Mapping[str, SceneGraph]):
    """The graphs of a file by image id. Each is parsed and validated on access, so an invalid one fails alone.

    Args:
        file: Scene graphs in any of the three formats.
        image_directory: Provides the image sizes, which Visual Genome's and CLEVR's formats lack.

    Attributes:
        sha256: The hash of the file's text.
        names: The names of all objects in the file.
    """

    def __init__(self, file: Path, image_directory: Path | None = None) -> None:
        self._file = file
        self._text = read_text(file)
        self._image_directory = image_directory
        self._offsets: dict[str, int] = {}
        self.sha256 = compute_text_sha256(self._text)
        self.names: set[str] = set()
        for image_id, record, offset in _iter_graph_records(self._text, file):
            self._offsets[image_id] = offset
            self.names.update(_iter_object_names(record))

    def __getitem__(self, image_id: str) -> SceneGraph:
        record = decode_value(self._text, self._offsets[image_id])
        if get_first_character(self._text) == "[":
            record = convert_relationships(record, self._file, self._image_directory)
        return _validate_graph(record, self._file, image_id, self._image_directory)

    def __iter__(self) -> Iterator[str]:
        return iter(self._offsets)

    def __len__(self) -> int:
        return len(self._offsets)


@suspend_garbage_collection()
def read_scene_graphs(file: str | Path) -> dict[str, SceneGraph]:
    """Read and validate every scene graph of a file.

    Args:
        file: GQA's scene graphs, Visual Genome's `relationships.json`, or CLEVR's scenes.

    Returns:
        The graphs by image id.

    Raises:
        InputError: If the file or any graph is invalid.
    """
    file = Path(file)
    records = _iter_graph_records(read_text(file), file)
    return {image_id: _validate_graph(record, file, image_id, None) for image_id, record, _ in records}


def _validate_graph(record: Any, file: Path, image_id: str, image_directory: Path | None) -> SceneGraph:
    if is_clevr_scene(record):
        record = convert_clevr_scene(record, file, image_directory)
    return validate_record(SceneGraph, record, file, f"image {image_id}")


def _iter_graph_records(text: str, file: Path) -> Iterator[JsonMember]:
    """Yield each graph in GQA's or CLEVR's format, with its image id as the key."""
    opening = get_first_character(text)
    if opening not in ("{", "["):
        raise InputError(
            f"{file}: expected GQA's object of scene graphs, Visual Genome's array of relationships, or CLEVR's scenes"
        )
    seen_image_ids = set()
    for member in _iter_array_records(text, file) if opening == "[" else _iter_object_records(text, file):
        if member.key in seen_image_ids:
            raise InputError(f"{file}: image {member.key} has two scene graphs")
        seen_image_ids.add(member.key)
        yield member


def _iter_array_records(text: str, file: Path) -> Iterator[JsonMember]:
    for _, value, offset in iter_members(text, file):
        record = convert_relationships(value, file, None)
        yield JsonMember(record["image_id"], record, offset)


def _iter_object_records(text: str, file: Path) -> Iterator[JsonMember]:
    """Yield the members of GQA's file, or the `scenes` of CLEVR's, which also has an `info` member."""
    for member in iter_members(text, file):
        if member.key == "scenes" and isinstance(member.value, list):
            for scene_number, record, offset in iter_members(text, file, member.offset):
                yield JsonMember(read_image_name(record, file, f"scene {scene_number}"), record, offset)
        elif member.key != "info" or (isinstance(member.value, dict) and "objects" in member.value):
            yield member


def _iter_object_names(record: Any) -> Iterator[str]:
    """Yield the object names of a record that has not been validated."""
    objects = record.get("objects") if isinstance(record, dict) else None
    if isinstance(objects, dict):
        yield from (str(entry.get("name")) for entry in objects.values() if isinstance(entry, dict))
    elif isinstance(objects, list):
        yield from (str(entry.get("shape")) for entry in objects if isinstance(entry, dict))
