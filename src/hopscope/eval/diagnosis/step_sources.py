"""Find the steps of each question: in its file, its functional program or its gold path, or else with a model."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hopscope.config import Config
from hopscope.core.sample import Sample
from hopscope.core.steps import Decomposition
from hopscope.data.scene_graphs import SceneGraph, SceneGraphFile
from hopscope.errors import InputError
from hopscope.eval.diagnosis.model_steps import ModelStepWriter
from hopscope.heuristics.path_steps import write_path_checks, write_path_steps
from hopscope.heuristics.step_questions import write_steps
from hopscope.runtime.program_io import Program
from hopscope.signatures.answering import Images
from hopscope.tasks.dataset import Dataset


class StepFinder:
    """Takes each question's steps from the first source that has them. It can be pickled for a worker.

    Args:
        dataset: The questions.
        config: Provides the model that writes steps: the first that is set of `teacher`, `llm` and `vlm`.
        scene_graphs: A file of scene graphs, which give the names and boxes of the programs' objects.
        step_program: A replacement for the built-in `WriteSteps`, such as a tuned one.
        use_model: Whether a model writes the steps that no annotation gives.

    Raises:
        InputError: If `scene_graphs` has none of the programs' images, or `step_program` cannot write steps.
    """

    def __init__(
        self,
        dataset: Dataset,
        config: Config,
        scene_graphs: Path | None = None,
        step_program: Program | None = None,
        use_model: bool = True,
    ) -> None:
        graph_file = SceneGraphFile(scene_graphs) if scene_graphs else None
        graphs: Mapping[str, SceneGraph] = graph_file or {}
        self._graphs_sha256 = None if graph_file is None else graph_file.sha256
        self._outlines = dataset.task.build_outlines(dataset.examples, graphs)
        has_graphs = [outline.has_scene_graph for outline in self._outlines.values()]
        if scene_graphs and has_graphs and not any(has_graphs):
            raise InputError(f"{scene_graphs}: has no graph for any image of {dataset.file}")
        needs_model = any(sample.answers and not self._find_annotated_steps(sample) for sample in dataset.examples)
        self._writer = ModelStepWriter(config, step_program) if use_model and needs_model else None

    def get_identity(self) -> dict[str, Any]:
        """Describe what determines the steps, apart from the question file."""
        return {"scene_graphs": self._graphs_sha256, "writer": self._writer and self._writer.get_identity()}

    def find_steps(self, sample: Sample, image: Images) -> Decomposition | None:
        """Find the steps of one question.

        Args:
            sample: A question of the data set.
            image: Its images, for a model that writes steps.

        Returns:
            The steps and their source, or None if no source has any.
        """
        decomposition = self._find_annotated_steps(sample)
        if decomposition or not sample.answers:
            return decomposition
        if sample.path and not (self._writer and self._writer.is_trusted):
            return Decomposition("path", write_path_checks(sample))
        return self._writer.write_steps(sample, image) if self._writer else None

    def _find_annotated_steps(self, sample: Sample) -> Decomposition | None:
        if sample.question_steps:
            return Decomposition("file", sample.question_steps)
        outline = self._outlines.get(sample.id)
        if outline:
            return Decomposition("scene-graph" if outline.has_scene_graph else "program", write_steps(outline, sample))
        path_steps = write_path_steps(sample) if sample.path is not None else None
        return Decomposition("path", path_steps) if path_steps else None
