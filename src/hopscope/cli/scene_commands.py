"""Define the command that renders scenes."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option, Typer

import hopscope
from hopscope.cli import options
from hopscope.cli.exit_status import exit_with_result, handle_library_errors

if TYPE_CHECKING:
    from hopscope.generation.scene_renderer import RenderSummary

app = Typer()


@app.command("render-scenes")
def render_scenes(
    count: Annotated[int, Option(min=1, metavar="N", help="The number of scenes.")],
    out: Annotated[Path, Option(metavar="DIR", help="The directory for images/ and scene_graphs.json.")],
    seed: options.RandomSeed = 0,
    as_json: options.JsonFlag = False,
) -> None:
    """Draw scenes of shapes with their complete scene graphs, from which generate writes exact questions."""
    with handle_library_errors():
        summary = hopscope.render_scenes(count=count, out=out, seed=seed)
    exit_with_result(summary, as_json, _print_summary)


def _print_summary(summary: "RenderSummary") -> None:
    print(f"Scenes: {summary['n']}\nImages: {summary['images']}\nScene graphs: {summary['scene_graphs']}")
