"""`Summary`, the result of `evaluate` and `score`: a dict that also converts to pandas and renders in a notebook."""

from collections.abc import Iterator, Mapping, Sequence
from html import escape
from typing import TYPE_CHECKING, Any, cast

from hopscope.core.records import AccuracyEstimate, SampleResult

if TYPE_CHECKING:
    import pandas

_FRAME_COLUMNS = ("id", "image", "question", "answer", "gold", "score", "hops", "type", "error")
_PIXELS_PER_PERCENT = 2


class Summary(dict[str, Any]):
    """A dict with the keys of `core.records.EvaluationSummary`.

    Attributes:
        rows: The result of each question, in the order of the data set.
    """

    rows: list[SampleResult]

    def to_pandas(self) -> "pandas.DataFrame":
        """Return a DataFrame with one row for each question, and the data's own columns after the result's."""
        import pandas

        return pandas.DataFrame(map(_flatten_row, self.rows))

    def _iter_groups(self) -> Iterator[tuple[str, AccuracyEstimate]]:
        yield "All", cast(AccuracyEstimate, self)
        for hops, estimate in self["by_hops"].items():
            yield f"{hops}-hop", estimate
        for column, estimates in self["by"].items():
            for value, estimate in estimates.items():
                yield f"{column}: {value}", estimate

    def _repr_html_(self) -> str:
        headings = ("", "n", escape(self["metric"]), "95% interval", "Errors", "")
        header = "<tr>" + "".join(f"<th>{heading}</th>" for heading in headings) + "</tr>"
        body = "".join(_format_html_row(name, estimate) for name, estimate in self._iter_groups())
        notes = [f"{self['errors']} errors", *(f"{name} {value:.2f}" for name, value in self["metrics"].items())]
        return f"<table>{header}{body}</table><p>{escape(', '.join(notes))}</p>"


def build_summary(figures: Mapping[str, Any], rows: Sequence[Mapping[str, Any]]) -> Summary:
    """Combine the figures of an `EvaluationSummary` with the `SampleResult` rows that they summarize."""
    summary = Summary(figures)
    summary.rows = cast(list[SampleResult], list(rows))
    return summary


def _flatten_row(row: SampleResult) -> dict[str, Any]:
    metadata = {
        f"data_{name}" if name in _FRAME_COLUMNS else name: value for name, value in row.get("metadata", {}).items()
    }
    return {name: row.get(name) for name in _FRAME_COLUMNS} | metadata


def _format_html_row(name: str, estimate: AccuracyEstimate) -> str:
    accuracy = estimate["accuracy"]
    if accuracy is None or estimate["interval"] is None:
        return ""
    lower, upper = estimate["interval"]
    chart = (
        f'<svg width="{100 * _PIXELS_PER_PERCENT}" height="12">'
        f'<rect width="{_PIXELS_PER_PERCENT * accuracy:.0f}" height="12" fill="#56b4e9"/>'
        f'<line x1="{_PIXELS_PER_PERCENT * lower:.0f}" x2="{_PIXELS_PER_PERCENT * upper:.0f}" y1="6" y2="6" '
        'stroke="currentColor"/></svg>'
    )
    cells = (escape(name), estimate["n"], f"{accuracy:.2f}", f"{lower:.1f} to {upper:.1f}", estimate["errors"], chart)
    return "<tr>" + "".join(f"<td>{cell}</td>" for cell in cells) + "</tr>"
