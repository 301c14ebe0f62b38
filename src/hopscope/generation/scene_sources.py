"""Load the scene graphs that `generate` works from: read them from a file, or have models propose or amend them."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import dspy
from PIL import Image

from hopscope.config import Config
from hopscope.core.sample import Sample
from hopscope.data.image_file import ImageFile
from hopscope.data.scene_graphs import Relation, SceneGraph, SceneGraphFile
from hopscope.errors import InputError
from hopscope.generation.question_sets import build_failed_row
from hopscope.programs.scene_graph import AmendSceneGraph, ProposeSceneGraph
from hopscope.runtime.backend_checks import describe_backends
from hopscope.runtime.program_identity import describe_program
from hopscope.runtime.run_directory import ResultRow, open_run
from hopscope.runtime.runner import RowBuilder, run_samples
from hopscope.runtime.workers import open_workers


@dataclass(frozen=True)
class SceneSource:
    """A collection of scene graphs, one for each image.

    Attributes:
        image_names: The images' file names.
        get_graph: Returns the graph for an image name, or raises `InputError` if it is invalid.
        object_names: The names of the objects in all graphs.
        image_directory: The directory of the images, if they are available.
        sha256: The hash of the scene graph file, or of the image names.
        origin: Whether the graphs were given in a file, amended by the checker, or proposed by the models.
    """

    image_names: list[str]
    get_graph: Callable[[str], SceneGraph]
    object_names: set[str]
    image_directory: Path | None
    sha256: str
    origin: Literal["given", "amended", "proposed"]


def load_scene_source(
    path: Path,
    image_directory: Path | None,
    config: Config,
    checker: dspy.Module,
    run_directory: Path,
    limit: int | None,
) -> SceneSource:
    """Read or propose scene graphs, depending on the type of `path`.

    Args:
        path: A scene graph file, an image, or a directory of images.
        image_directory: The images that belong to a scene graph file.
        config: The models that propose graphs.
        checker: The program that answers questions about an image while its graph is proposed.
        run_directory: Proposed graphs are stored in its subdirectory "scene-graphs", and resume from there.
        limit: The maximum number of images for which to propose graphs.

    Returns:
        The graphs.

    Raises:
        InputError: If `path` is unreadable or has no images, or `image_directory` is not a directory.
    """
    if image_directory and not image_directory.is_dir():
        raise InputError(f"{image_directory}: no such image directory")
    if path.is_dir() or _is_image_name(path.name):
        return _propose_scene_graphs(path, config, checker, run_directory / "scene-graphs", limit)
    graphs = SceneGraphFile(path, image_directory)
    id_by_image_name = {image_id if _is_image_name(image_id) else f"{image_id}.jpg": image_id for image_id in graphs}
    return SceneSource(
        image_names=list(id_by_image_name),
        get_graph=lambda image_name: graphs[id_by_image_name[image_name]],
        object_names=graphs.names,
        image_directory=image_directory,
        sha256=graphs.sha256,
        origin="given",
    )


def amend_scene_source(
    source: SceneSource, image_names: list[str], checker: dspy.Module, config: Config, run_directory: Path
) -> SceneSource:
    """Add to some graphs what the checker sees in their images and they omit.

    Args:
        source: Given graphs, with their images.
        image_names: The images whose graphs to amend.
        checker: The program that answers questions about an image.
        config: Its models.
        run_directory: The additions are stored in its subdirectory "amendments", and resume from there.

    Returns:
        The amended graphs. One on which the checker failed is unchanged.
    """
    assert source.image_directory is not None
    program = AmendSceneGraph(checker)
    identity = {"command": "amend", "data": {"sha256": source.sha256}}
    build_row = partial(_build_amendment_row, program, source.get_graph)
    directory = run_directory / "amendments"
    rows = _run_program(program, build_row, image_names, source.image_directory, config, directory, identity)

    def get_graph(image_name: str) -> SceneGraph:
        graph = source.get_graph(image_name)
        row = rows.get(image_name, {})
        for object_id, colors in row.get("colors", {}).items():
            graph.objects[object_id].attributes += colors
        for subject_id, name, object_id in row.get("relations", []):
            graph.objects[subject_id].relations.append(Relation(name, object_id))
        return graph

    return replace(source, get_graph=get_graph, origin="amended")


def _is_image_name(name: str) -> bool:
    return "." in name and Image.registered_extensions().get(Path(name).suffix.lower()) in Image.OPEN


def _propose_scene_graphs(
    path: Path, config: Config, checker: dspy.Module, run_directory: Path, limit: int | None
) -> SceneSource:
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    image_names = [file.name for file in files if _is_image_name(file.name) and file.is_file()][:limit]
    if not image_names:
        raise InputError(f"{path}: expected an image file, or a directory that contains images")
    image_directory = files[0].parent
    program = ProposeSceneGraph(checker=checker)
    digest = hashlib.sha256("\n".join(image_names).encode(errors="replace")).hexdigest()
    identity = {"command": "propose", "photographs": digest}
    build_row = partial(_build_graph_row, program)
    rows = _run_program(program, build_row, image_names, image_directory, config, run_directory, identity)
    graphs = {name: SceneGraph(**row["graph"]) for name, row in rows.items() if row["error"] is None}

    def get_graph(image_name: str) -> SceneGraph:
        if image_name not in graphs:
            raise InputError(rows[image_name]["error"])
        return graphs[image_name]

    object_names = {scene_object.name for graph in graphs.values() for scene_object in graph.objects.values()}
    return SceneSource(image_names, get_graph, object_names, image_directory, digest, origin="proposed")


def _build_graph_row(program: dspy.Module, sample: Sample, image: ImageFile) -> ResultRow:
    return {"id": sample.id, "graph": program(image=image).graph.model_dump()}


def _build_amendment_row(
    program: dspy.Module, get_graph: Callable[[str], SceneGraph], sample: Sample, image: ImageFile
) -> ResultRow:
    prediction = program(image=image, graph=get_graph(sample.id))
    return {"id": sample.id, "colors": prediction.colors, "relations": prediction.relations}


def _run_program(
    program: dspy.Module,
    build_row: RowBuilder,
    image_names: list[str],
    image_directory: Path,
    config: Config,
    run_directory: Path,
    identity: dict[str, Any],
) -> dict[str, ResultRow]:
    """Run `build_row` on each image in a resumable run, and return the rows by image name."""
    with open_workers(config) as workers:
        backends = workers.broadcast(
            partial(describe_backends, program, grounds=isinstance(program, ProposeSceneGraph))
        )
        with open_run(run_directory, {**identity, "program": describe_program(program), **backends}, {}) as run:
            samples = [Sample(id=name, image=name, question="") for name in image_names]
            run_samples(run, samples, image_directory, build_row, build_failed_row, workers)
    return run.rows
