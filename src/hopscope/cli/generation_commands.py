"""Define the commands for question generation: generate, expand and score-generator."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NoReturn

from typer import Argument, BadParameter, Option, Typer

import hopscope
from hopscope.cli import generation_output, options
from hopscope.cli.cost_options import add_cost_options
from hopscope.cli.exit_status import exit_with_result, handle_library_errors
from hopscope.cli.output import print_failures

app = Typer()

QuestionFile = Annotated[
    Path,
    Option("--out", metavar="FILE", help="The question file to write, in GQA's format. An existing run is resumed."),
]
GeneratorProgram = Annotated[
    str, Option("--program", metavar="P", help="The question generator: multistepgen, PROGRAM.json or file.py:Class.")
]
CheckerProgram = Annotated[
    str, Option("--checker", metavar="P", help="The program that answers the verification questions.")
]


@app.command("generate")
@add_cost_options
def generate_questions(
    scene_graphs: Annotated[
        Path,
        Argument(metavar="SCENE_GRAPHS", help="A file of scene graphs, an image, or a directory of images."),
    ],
    hops: Annotated[
        str, Option(metavar="N", help="The hop count of each question, from 1 to 6, or a range such as 2-4.")
    ],
    out: QuestionFile,
    images: options.ImageDirectory = None,
    per_image: Annotated[int, Option(min=1, metavar="N", help="Maximum number of questions per image.")] = 2,
    limit: Annotated[int | None, Option(min=1, metavar="N", help="Maximum number of chains to try.")] = None,
    shortcut_free: Annotated[
        bool, Option("--shortcut-free/--loose", help="Whether to keep only the questions that need every hop.")
    ] = False,
    checker: CheckerProgram = "checker",
    answer: Annotated[
        str | None, Option(metavar="TEXT", help="Ask about the object whose name is most similar to this text.")
    ] = None,
    program: Annotated[
        str | None,
        Option(metavar="P", help="The question generator. By default multistepgen, and none for a complete graph."),
    ] = None,
    state: options.StateFile = None,
    seed: options.RandomSeed = 0,
    config_file: options.ConfigFile = None,
    overrides: options.ConfigOverrides = None,
    as_json: options.JsonFlag = False,
) -> None:
    """Generate questions with a given hop count, and their steps."""
    hop_counts = _parse_hop_counts(hops)
    with handle_library_errors():
        summary = hopscope.generate(
            scene_graphs,
            hops=hop_counts,
            out=out,
            images=images,
            config=hopscope.load_config(config_file, overrides or ()),
            program=hopscope.load_program(program or "multistepgen", state) if program or state else None,
            per_image=per_image,
            limit=limit,
            shortcut_free=shortcut_free,
            checker=checker,
            answer=answer,
            seed=seed,
        )
    _exit_with_summary(summary, as_json, generation_output.print_generation)


@app.command("expand")
@add_cost_options
def expand_questions(
    data: options.DataPath,
    articles: Annotated[
        str,
        Option(metavar="SOURCE", help="A directory of text files, a JSON Lines file, wikipedia, or an api.php URL."),
    ],
    out: QuestionFile,
    images: options.ImageDirectory = None,
    checker: CheckerProgram = "checker",
    contact: Annotated[
        str | None, Option(metavar="EMAIL", help="Your email address, which Wikipedia requires from API clients.")
    ] = None,
    state: options.StateFile = None,
    task: options.TaskName = None,
    columns: options.ColumnRoles = None,
    answers: options.AnswerFile = None,
    limit: options.QuestionLimit = None,
    seed: options.RandomSeed = 0,
    config_file: options.ConfigFile = None,
    overrides: options.ConfigOverrides = None,
    as_json: options.JsonFlag = False,
) -> None:
    """Rewrite questions to need one more hop, without changing their answers."""
    with handle_library_errors():
        summary = hopscope.expand(
            data,
            articles=articles,
            images=images,
            checker=checker,
            out=out,
            config=hopscope.load_config(config_file, overrides or ()),
            state=state,
            contact=contact,
            task=task,
            columns=columns,
            answers=answers,
            limit=limit,
            seed=seed,
        )
    _exit_with_summary(summary, as_json, generation_output.print_expansion)


@app.command("score-generator")
@add_cost_options
def score_generator(
    data: options.DataPath,
    images: options.ImageDirectory = None,
    program: GeneratorProgram = "multistepgen",
    state: options.StateFile = None,
    limit: options.QuestionLimit = None,
    config_file: options.ConfigFile = None,
    overrides: options.ConfigOverrides = None,
    as_json: options.JsonFlag = False,
) -> None:
    """Score a generator's questions against GQA's, by BLEU, ROUGE-L, METEOR and CIDEr."""
    with handle_library_errors():
        result = hopscope.score_generator(
            data,
            images=images,
            config=hopscope.load_config(config_file, overrides or ()),
            program=hopscope.load_program(program, state),
            limit=limit,
        )
    exit_with_result(result, as_json, generation_output.print_text_scores, failed=result["errors"] > 0)


def _parse_hop_counts(text: str) -> range:
    match = re.fullmatch(r"([0-9]{1,3})(?:-([0-9]{1,3}))?", text)
    if not match:
        raise BadParameter(f"expected a number or a range such as 2-4, got {text!r}", param_hint="--hops")
    return range(int(match[1]), int(match[2] or match[1]) + 1)


def _exit_with_summary(summary: Any, as_json: bool, print_summary: Callable[[Any], None]) -> NoReturn:
    """Print the summary of a question set, and exit with status 1 if a question failed or none was written."""
    print_failures(Path(summary["run"]), summary["errors"])
    exit_with_result(summary, as_json, print_summary, failed=summary["errors"] > 0 or not summary["written"])
