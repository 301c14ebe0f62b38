"""The two things that the workbench can tune: a program's answers, and KtPrompt's reasoning paths."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import dspy

from hopscope.config import Config
from hopscope.core.sample import Sample
from hopscope.errors import InputError
from hopscope.eval.analysis.analyze import analyze
from hopscope.eval.diagnosis.diagnose import diagnose
from hopscope.eval.evaluation import evaluate
from hopscope.eval.program_inputs import build_program_inputs, resolve_input_columns
from hopscope.eval.score import build_sample_row
from hopscope.predict.predictor import scoring_mode
from hopscope.programs.ktprompt import KtAnswer, KtPrompt
from hopscope.runtime.program_registry import validate_answering_program
from hopscope.runtime.run_directory import ResultRow
from hopscope.runtime.runner import get_sample_images
from hopscope.signatures.path_forms import TripletList
from hopscope.tasks.dataset import Dataset
from hopscope.tuning.objectives import PathMatchObjective
from hopscope.tuning.optimization import optimize
from hopscope.tuning.records import OptimizationResult, TuningProgress
from hopscope.ui.records import QuestionView, ResultView
from hopscope.ui.report.views import build_question_view, build_result_view
from hopscope.ui.workbench.trial_store import PROGRAM_NAME


@dataclass(frozen=True)
class AnswerTarget:
    """Tunes a program that answers questions, scored by `metric`.

    Attributes:
        input_columns: The metadata columns that the program also receives.
        command: The subcommand that reproduces a trial.
        can_diagnose: Whether a trial's run is an evaluation, to which `diagnose` applies.
    """

    dataset: Dataset
    image_directory: Path
    metric: Any
    input_columns: tuple[str, ...]
    command: ClassVar[tuple[str, ...]] = ("eval",)
    can_diagnose: ClassVar[bool] = True

    def select_module(self, program: dspy.Module) -> dspy.Module:
        """Return the part of `program` to tune, or raise `InputError` if it does not fit this target."""
        validate_answering_program(program, self.dataset.multiple_choice)
        return program

    def run_samples(self, samples: list[Sample], module: dspy.Module, config: Config, run_directory: Path) -> None:
        """Run `module` on `samples` into `run_directory`, which already holds the saved program."""
        evaluate(**self._build_run_arguments(samples, module, config), out=run_directory)

    def diagnose_samples(self, samples: list[Sample], module: dspy.Module, config: Config, run_directory: Path) -> None:
        """Add a diagnosis to the run that `run_samples` wrote with the same arguments."""
        diagnose(**self._build_run_arguments(samples, module, config), out=run_directory)

    def optimize_program(
        self,
        samples: list[Sample],
        module: dspy.Module,
        config: Config,
        program_file: Path,
        minutes: float,
        on_progress: Callable[[TuningProgress], None],
    ) -> OptimizationResult:
        """Tune `module` on `samples` for at most `minutes`, and save the result as `program_file`."""
        arguments = self._build_run_arguments(samples, module, config)
        arguments["metric"] = self.metric or "answer"
        return optimize(**arguments, out=program_file, minutes=minutes, on_progress=on_progress)

    def build_inputs(self, module: dspy.Module, sample: Sample) -> dict[str, Any]:
        """Return the arguments that a run gives `module` for one sample."""
        columns = resolve_input_columns(self.dataset, self.input_columns, module) if self.input_columns else None
        return build_program_inputs(self.dataset.task, sample, get_sample_images(sample, self.image_directory), columns)

    def build_gold_fields(self, sample: Sample) -> dict[str, Any]:
        """Return what a demo made from `sample` has besides its inputs. A value may be None."""
        return {**sample.metadata, "answer": build_sample_row(sample)["gold"]}

    def predict_sample(self, module: dspy.Module, sample: Sample) -> dspy.Prediction:
        """Call `module` on one sample, and return a prediction with an `answer`."""
        return module(**self.build_inputs(module, sample))

    def build_question_view(self, sample: Sample) -> QuestionView:
        return build_question_view(build_sample_row(sample), self.dataset.file)

    def build_result_view(self, row: ResultRow, sample: Sample) -> ResultView:
        return build_result_view(row)

    def _build_run_arguments(self, samples: list[Sample], module: dspy.Module, config: Config) -> dict[str, Any]:
        return {
            "data": replace(self.dataset, examples=samples),
            "program": module,
            "config": config,
            "metric": self.metric,
            "inputs": self.input_columns,
            "images": self.image_directory,
        }


@dataclass(frozen=True)
class PathTarget(AnswerTarget):
    """Tunes KtPrompt, scored by the F1 of each question's triplets against its gold path."""

    command = ("analyze", "--paths", "ktprompt")
    can_diagnose = False

    def select_module(self, program: dspy.Module) -> dspy.Module:
        module = program.find_path if isinstance(program, KtAnswer) else program
        if not isinstance(module, KtPrompt):
            raise InputError(f"--metric path requires --program ktprompt, got {type(program).__name__}")
        return module

    def run_samples(self, samples: list[Sample], module: dspy.Module, config: Config, run_directory: Path) -> None:
        dataset = replace(self.dataset, examples=samples)
        analyze(dataset, paths="ktprompt", state=run_directory / PROGRAM_NAME, config=config, out=run_directory)

    def build_inputs(self, module: dspy.Module, sample: Sample) -> dict[str, Any]:
        return dict(sample.get_path_inputs())

    def build_gold_fields(self, sample: Sample) -> dict[str, Any]:
        return {"answer": sample.answer, "caption": sample.caption, "path": sample.path, "triplets": sample.path}

    def predict_sample(self, module: dspy.Module, sample: Sample) -> dspy.Prediction:
        with scoring_mode():
            return dspy.Prediction(answer=_format_path(super().predict_sample(module, sample).path))

    def build_question_view(self, sample: Sample) -> QuestionView:
        row = {**build_sample_row(sample), "question": sample.text, "gold": _format_path(sample.path), "image": ""}
        return build_question_view(row, self.dataset.file)

    def build_result_view(self, row: ResultRow, sample: Sample) -> ResultView:
        score = 0.0
        if not row["error"]:
            objective = PathMatchObjective(is_from_program=self.dataset.format == "gqa", needs_model_for_demos=False)
            score = objective.score_prediction(objective.build_example(sample), dspy.Prediction(path=row["path"]))
        return {**build_result_view(row), "answer": _format_path(row["path"]), "score": score, "path": []}


def _format_path(path: Any) -> str:
    return TripletList().write(path)
