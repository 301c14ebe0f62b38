"""Convert a scene of CLEVR's `CLEVR_*_scenes.json` to a complete scene graph in GQA's format."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, FiniteFloat, NonNegativeInt, StringConstraints, model_validator

from hopscope.data.files import InputRecord, validate_record
from hopscope.data.image_loader import read_image_size
from hopscope.errors import ImageError

_RELEASED_IMAGE_SIZE = (480, 320)
_Direction = Literal["left", "right", "front", "behind"]
_RELATION_NAMES: dict[_Direction, str] = {
    "left": "to the left of",
    "right": "to the right of",
    "front": "in front of",
    "behind": "behind",
}
# Blender's default camera: a 35 mm lens on a 32 mm sensor.
_FOCAL_LENGTH_PER_WIDTH = 35 / 32
# Seen from above, a cube or a cylinder extends further than a sphere of the same height.
_NON_SPHERE_EXTENT = 1.4

_Word = Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True, min_length=1)]


class _ClevrObject(InputRecord):
    shape: _Word
    color: _Word
    size: _Word
    material: _Word
    # The center's column and row, and its distance from the camera.
    pixel_coords: tuple[FiniteFloat, FiniteFloat, Annotated[FiniteFloat, Field(gt=0)]]
    # An object rests on the ground, so the last coordinate is half its height.
    world_coords: tuple[FiniteFloat, FiniteFloat, Annotated[FiniteFloat, Field(gt=0)]] = Field(alias="3d_coords")


class _ClevrSceneId(InputRecord):
    image_filename: str = Field(min_length=1)


class _ClevrScene(_ClevrSceneId):
    objects: list[_ClevrObject]
    # `relationships["left"][i]` lists the indices of the objects that are left of object `i`.
    relationships: dict[_Direction, list[list[NonNegativeInt]]]

    @model_validator(mode="after")
    def _validate_indices(self) -> Self:
        object_count = len(self.objects)
        for direction, index_lists in self.relationships.items():
            if len(index_lists) != object_count:
                raise ValueError(f"relationships.{direction} has {len(index_lists)} lists for {object_count} objects")
            largest_index = max((index for indices in index_lists for index in indices), default=-1)
            if largest_index >= object_count:
                raise ValueError(f"relationships.{direction} has index {largest_index} for {object_count} objects")
        return self


def is_clevr_scene(record: Any) -> bool:
    """Return whether a parsed graph is in CLEVR's format. In GQA's, `objects` is a JSON object."""
    return isinstance(record, dict) and "image_filename" in record and not isinstance(record.get("objects"), dict)


def read_image_name(record: Any, file: Path, location: str) -> str:
    """Return a scene's `image_filename`, or raise an `InputError` that names `file` and `location`."""
    return validate_record(_ClevrSceneId, record, file, location).image_filename


def convert_clevr_scene(record: Any, file: Path, image_directory: Path | None) -> dict[str, Any]:
    """Convert one scene. CLEVR has no boxes, so they are estimated from each object's center, height and distance.

    Args:
        record: One parsed entry of the file's `scenes`.
        file: The file, for error messages.
        image_directory: Holds the image. Without it the size is that of the released images.

    Returns:
        GQA's JSON record of the graph, marked as complete.

    Raises:
        InputError: If `record` is not such an entry.
    """
    scene = validate_record(_ClevrScene, record, file, f"image {record['image_filename']}")
    width, height = _RELEASED_IMAGE_SIZE
    if image_directory:
        with suppress(ImageError):
            width, height = read_image_size(image_directory / scene.image_filename)
    objects = {str(index): _convert_object(scene_object, width) for index, scene_object in enumerate(scene.objects)}
    for direction, name in _RELATION_NAMES.items():
        for target_index, indices in enumerate(scene.relationships.get(direction, ())):
            for index in indices:
                objects[str(index)]["relations"].append({"name": name, "object": str(target_index)})
    return {"width": width, "height": height, "complete": True, "objects": objects}


def _convert_object(scene_object: _ClevrObject, image_width: int) -> dict[str, Any]:
    column, row, distance = scene_object.pixel_coords
    radius = scene_object.world_coords[2] * _FOCAL_LENGTH_PER_WIDTH * image_width / distance
    if scene_object.shape != "sphere":
        radius *= _NON_SPHERE_EXTENT
    return {
        "name": scene_object.shape,
        "x": column - radius,
        "y": row - radius,
        "w": 2 * radius,
        "h": 2 * radius,
        "attributes": [scene_object.size, scene_object.color, scene_object.material],
        "properties": scene_object.model_dump(include={"shape", "color", "size", "material"}),
        "relations": [],
    }
