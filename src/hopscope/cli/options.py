"""Declare the arguments and options that several commands share, with their help texts."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

PROGRAM_CHOICES = "direct, best, cot, apcot, ktprompt, decompose, PROGRAM.json or file.py:Class"
# Listed here because importing the registry would slow down start-up. A test compares the two.
METRIC_CHOICES = (
    "exact, normalized, loose, contains, choice, numeric, anls, iou, vqa, votes, gqa, textvqa, vizwiz, docvqa, "
    "chartqa, mmmu, mathvista, judge or file.py:function"
)

# Input data
DataPath = Annotated[
    Path, Argument(metavar="DATA", help="The questions: a benchmark's file, your own table, or a data set directory.")
]
ImagePath = Annotated[Path, Argument(metavar="IMAGE", help="An image file.")]
QuestionText = Annotated[str, Argument(metavar="QUESTION", help="A question about the image.")]
ImageDirectory = Annotated[Path | None, Option("--images", metavar="DIR", help="The image directory.")]
QuestionLimit = Annotated[int | None, Option("--limit", min=1, metavar="N", help="Read only the first N questions.")]
TaskName = Annotated[
    str | None,
    Option(
        "--task",
        metavar="NAME",
        help="A name from `hopscope tasks`, or file.py:Task. By default it is detected from the data.",
    ),
]
ColumnRoles = Annotated[
    list[str] | None,
    Option(
        "--column",
        metavar="ROLE=NAME",
        help=(
            "Assign a column to a role: id, image, question, hint, answer, choices or prediction. NAME can be a nested "
            "field, as in question=a.b[0].c. Repeatable; repeat image for several images."
        ),
    ),
]
AnswerFile = Annotated[Path | None, Option("--answers", metavar="FILE", help="A separate file of gold answers.")]
InputColumns = Annotated[
    list[str] | None, Option("--input", metavar="COLUMN", help="Pass this column to the program too. Repeatable.")
]
MultipleChoiceFlag = Annotated[bool, Option("--multiple-choice", help="Use A-OKVQA's multiple-choice setting.")]

# Programs
ProgramName = Annotated[str, Option("--program", metavar="P", help=f"The program: {PROGRAM_CHOICES}.")]
StateFile = Annotated[
    Path | None, Option("--state", metavar="FILE", help="Load saved instructions and demos into the program.")
]
RepeatCount = Annotated[
    int, Option("--repeats", min=1, metavar="N", help="Run each question N times. Set vlm.temperature to sample.")
]
RandomSeed = Annotated[int, Option("--seed", min=0, help="The random seed.")]

# Scoring
MetricName = Annotated[
    str | None, Option("--metric", metavar="NAME", help=f"Override the task's metric: {METRIC_CHOICES}.")
]
GroupColumns = Annotated[
    list[str] | None, Option("--by", metavar="COLUMN", help="Also group accuracy by this column. Repeatable.")
]
AnalysisRun = Annotated[
    Path | None, Option("--analysis", metavar="RUN", help="Read hop counts and types from this run of analyze.")
]
MinAccuracy = Annotated[
    float | None,
    Option("--fail-under", min=0, max=100, metavar="PERCENT", help="Exit with status 1 below this accuracy."),
]

# Back ends
ConfigFile = Annotated[str | None, Option("--config", metavar="FILE", help="A TOML config file, or a preset name.")]
ConfigOverrides = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Override a config key, as in vlm.dtype=float32. Repeatable."),
]
BackendConfigFiles = Annotated[
    list[Path] | None, Option("--config", metavar="FILE", help="Add a back end by its config file. Repeatable.")
]
BackendModels = Annotated[
    list[str] | None, Option("--model", metavar="MODEL", help="Add a back end by its vlm.model. Repeatable.")
]

# Output
RunDirectory = Annotated[Path, Option("--out", metavar="RUN", help="The run directory. An existing run is resumed.")]
JsonFlag = Annotated[bool, Option("--json", help="Print only one JSON value to standard output.")]
