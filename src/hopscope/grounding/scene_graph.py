"""Ground phrases by looking them up in human-annotated scene graphs, without a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import dspy

from hopscope.core.box import clip_box
from hopscope.data.image_file import ImageFile
from hopscope.data.scene_graphs import SceneGraph
from hopscope.errors import InputError
from hopscope.grounding.protocol import Grounding
from hopscope.heuristics.english.name_matching import find_matching_names


class MissingSceneGraphError(InputError):
    """The image has no scene graph, as is always the case for a crop."""


@dataclass(frozen=True)
class SceneGraphGrounder:
    """Matches phrases to the object names in an image's scene graph. Every score is 0 or 1.

    Attributes:
        graphs: The graphs by image id, which is the file name with or without its extension.
    """

    graphs: Mapping[str, SceneGraph]

    def ground(self, image: dspy.Image, phrases: Sequence[str]) -> list[Grounding]:
        """Look for `phrases` in the graph of `image`. See `Grounder.ground`.

        Raises:
            MissingSceneGraphError: If `graphs` has no entry for `image`.
        """
        graph = self._get_graph(image)
        object_names = {scene_object.name for scene_object in graph.objects.values()}
        results = []
        for phrase in phrases:
            matching_names = find_matching_names(phrase, object_names)
            boxes = tuple(
                clip_box(*graph.get_normalized_box(scene_object))
                for scene_object in graph.objects.values()
                if scene_object.name in matching_names
            )
            results.append(Grounding(phrase, score=1.0 if boxes else 0.0, found=bool(boxes), boxes=boxes))
        return results

    def _get_graph(self, image: dspy.Image) -> SceneGraph:
        image_ids = (image.path.name, image.path.stem) if isinstance(image, ImageFile) else ()
        for image_id in image_ids:
            graph = self.graphs.get(image_id)
            if graph is not None:
                return graph
        raise MissingSceneGraphError(f"no scene graph for {image!r}")
