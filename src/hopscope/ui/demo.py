"""Run the built-in demo: edit a prompt, test whether the edit helps, and diagnose the answers that are still wrong.

Its 66 questions are about six freely licensed photographs that scikit-image ships. Their answers, steps and boxes are
model-labelled.
"""

import tempfile
from importlib.resources import files
from pathlib import Path
from typing import TypedDict, cast

from hopscope.config import Config
from hopscope.core.records import EvaluationSummary, RunComparison, SampleResult
from hopscope.data.files import write_json
from hopscope.data.json_files import read_jsonl_log
from hopscope.data.output_files import validate_output_path
from hopscope.eval.comparison import compare
from hopscope.eval.diagnosis.diagnose import diagnose
from hopscope.eval.evaluation import evaluate
from hopscope.programs.direct import Direct
from hopscope.runtime.program_io import Program, load_program
from hopscope.runtime.program_registry import get_program_name
from hopscope.runtime.run_directory import read_sample_results
from hopscope.tasks.question_reader import read_questions
from hopscope.ui.report.export import report

CREDITS = {
    "astronaut": "Eileen Collins, by NASA, public domain",
    "camera": "a cameraman, by Lav Varshney, CC0",
    "chelsea": "a cat, by Stefan van der Walt, CC0",
    "coffee": "an espresso, by Rachel Michetti, CC0",
    "coins": "coins from Pompeii, from the Brooklyn Museum, no known copyright restrictions",
    "rocket": "a Falcon 9, by SpaceX, public domain",
}
DEMO_HINT = (
    "The gold answers are a word or two, but nothing tells the model so. Type an instruction such as "
    "“Answer briefly.”, and run again."
)
_QUESTION_FILE = Path(__file__).with_name("demo_questions.jsonl")


class DemoResult(TypedDict):
    """The result of `demo`.

    Attributes:
        predictions: The program's rows, with their causes.
        summary: Its summary, with the diagnosis.
        comparison: Its comparison with the baseline.
        credits: The source and license of each photograph.
        report: The report's path, if one was written.
    """

    predictions: list[SampleResult]
    summary: EvaluationSummary
    comparison: RunComparison
    credits: dict[str, str]
    report: str | None


def get_demo_image_directory() -> Path:
    """Return the directory of the demo's photographs."""
    return Path(str(files("skimage.data")))


def write_demo_questions(file: Path) -> None:
    """Write the demo's questions to `file`, as a JSON array."""
    write_json(file, [row for _, row in read_jsonl_log(_QUESTION_FILE)])


def build_baseline_program() -> Direct:
    """Return `direct` without its instruction, so that the model is sent only the image and the question."""
    module = Direct()
    module.predict.signature = module.predict.signature.with_instructions("")
    return module


def demo(program: Program = "direct", config: Config | None = None, out: str | Path | None = None) -> DemoResult:
    """Compare a program with a prompt that has no instruction, and diagnose the program's wrong answers.

    Args:
        program: A built-in program's name, a file, or a module.
        config: The config, or None for the current one.
        out: A report file to write.

    Returns:
        The program's rows in order of id, its summary, and the comparison.
    """
    if out:
        validate_output_path(out)
    module = load_program(program)
    dataset = read_questions(_QUESTION_FILE)
    images = get_demo_image_directory()
    with tempfile.TemporaryDirectory() as temporary_directory:
        baseline_directory = Path(temporary_directory, "no-instruction")
        run_directory = Path(temporary_directory, get_program_name(module))
        evaluate(dataset, images=images, out=baseline_directory, program=build_baseline_program(), config=config)
        # Each crop is another image to encode, which is most of the time on a CPU.
        summary = diagnose(dataset, images=images, out=run_directory, program=module, config=config, crops=False)
        (comparison,) = compare(baseline_directory, run_directory)["comparisons"]
        rows = sorted(read_sample_results(run_directory, with_calls=True), key=lambda row: row["id"])
        report_file = report(baseline_directory, run_directory, out=out)["out"] if out else None
    return DemoResult(
        predictions=rows,
        summary=cast(EvaluationSummary, summary),
        comparison=cast(RunComparison, {**comparison, "run": run_directory.name}),
        credits=CREDITS,
        report=report_file,
    )
