"""Summarize a finished race: the selected changes, how certain their gain is, and what the limits left undone."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from hopscope.errors import HopscopeError
from hopscope.eval.program_diff import diff_programs
from hopscope.eval.statistics import estimate_paired_change
from hopscope.runtime.program_identity import describe_program
from hopscope.tuning.candidates import Candidate
from hopscope.tuning.outcomes import compute_mean_cost, compute_mean_score
from hopscope.tuning.race import INITIAL_SAMPLE_SIZE, Race, Standings
from hopscope.tuning.records import (
    CutStage,
    FrontierRow,
    GainEstimate,
    SearchLimit,
    SearchSummary,
    TuningStep,
    TuningVerdict,
)

_MIN_FRONTIER_GAIN = 0.5  # The points by which a row must beat each cheaper one.


@dataclass(frozen=True)
class SearchResult:
    """The result of a search.

    Attributes:
        race: Its candidates and their outcomes, and in `runner` its runs, dollars and errors.
        best: The selected candidate, which may be the starting program.
        summary: What is stored and printed about it.
        ended_by: The limit that ended the search, if any.
    """

    race: Race
    best: Candidate
    summary: SearchSummary
    ended_by: SearchLimit | None

    @property
    def conclusion(self) -> str:
        """The verdict with its estimate, and the stages that a limit cut, in sentences."""
        conclusion = _format_verdict(self.summary, self.race.max_cost)
        if not self.summary["cut_stages"]:
            return conclusion
        stages = "; ".join(map(_format_cut_stage, self.summary["cut_stages"]))
        return f"{conclusion} --{self.ended_by} cut these stages short: {stages}."


def summarize_race(race: Race, unbuilt_stages: Sequence[str]) -> SearchResult:
    """Select the best candidate of a race, and describe it.

    Args:
        race: The finished race.
        unbuilt_stages: The stages for which a limit did not even allow a candidate to be built.

    Returns:
        The result.

    Raises:
        HopscopeError: Every run of every candidate failed, so nothing was compared.
    """
    errors = [outcome.error for candidate in race.candidates[1:] for outcome in candidate.outcomes.values()]
    if errors and all(errors):
        raise HopscopeError(f"all {len(errors)} runs of the candidates failed, and nothing was saved: {errors[0]}")
    standings = race.compute_standings()
    best = race.select_best(standings)
    summary = SearchSummary(
        steps=[build_step(parent, child, standings) for parent, child in pairwise(best.lineage)],
        verdict="unchanged",
        estimate=None,
        frontier=_build_frontier(race, standings, best),
        cut_stages=_list_cut_stages(race, standings, best, unbuilt_stages),
    )
    if best is not race.start:
        index = standings.candidates.index(best)
        summary["verdict"] = _compute_verdict(race, standings, best)
        summary["estimate"] = GainEstimate(
            gain=standings.get_gain(best),
            interval=[100 * bound for bound in standings.posterior.compute_interval(index)],
            probability=standings.posterior.compute_gain_probability(index),
            n=len(best.outcomes),
            candidates=len(standings.candidates) - 1,
        )
    return SearchResult(race, best, summary, race.runner.tightest_limit if summary["cut_stages"] else None)


def build_step(parent: Candidate, child: Candidate, standings: Standings | None) -> TuningStep:
    """Describe the change from `parent` to `child`. Without `standings`, it has no gain."""
    return TuningStep(
        change=child.description,
        diff=diff_programs(describe_program(parent.get_program()), describe_program(child.get_program())),
        gain=standings.get_gain(child) - standings.get_gain(parent) if standings else None,
        n=len(child.outcomes),
    )


def _format_verdict(summary: SearchSummary, max_cost: float) -> str:
    estimate = summary["estimate"]
    if estimate:
        lower, upper = estimate["interval"]
        selection = f" as the best of {estimate['candidates']} candidates" if estimate["candidates"] > 1 else ""
        return (
            f"The tuned program is {summary['verdict']}. Expect {estimate['gain']:+.1f} points on new questions (95% "
            f"interval {lower:+.1f} to {upper:+.1f}). It was selected{selection} on {estimate['n']} questions, and the "
            "estimate is corrected for that."
        )
    if summary["steps"]:
        return "The optimizer's result is kept without a comparison, as --keep-any requests."
    if max_cost < 1:
        return f"No candidate within --max-cost {max_cost:g} is likely to be no worse, so the program is unchanged."
    return "No candidate is likely to help, so the program is unchanged."


def _compute_verdict(race: Race, standings: Standings, best: Candidate) -> TuningVerdict:
    """A proof needs the paired test of `compare` on the metric's own scores, corrected for all candidates."""
    examples = [example for example in race.examples if example in best.outcomes and example in race.start.outcomes]
    pairs = [(item.cluster, race.start.outcomes[item].score, best.outcomes[item].score) for item in examples]
    if estimate_paired_change(pairs, comparison_count=len(standings.candidates) - 1)["verdict"] == "better":
        return "proved better"
    return "likely no worse" if race.max_cost < 1 else "likely better"


def _build_frontier(race: Race, standings: Standings, best: Candidate) -> list[FrontierRow]:
    start_accuracy = 100 * compute_mean_score(list(race.start.outcomes.values()))
    # A candidate that only had its first sample is too uncertain to recommend.
    min_example_count = min(2 * INITIAL_SAMPLE_SIZE, len(best.outcomes))
    rows = [
        FrontierRow(
            change=candidate.format_changes(),
            accuracy=min(100.0, max(0.0, start_accuracy + standings.get_gain(candidate))),
            tokens=compute_mean_cost(candidate.outcomes.values()).tokens,
            n=len(candidate.outcomes),
            selected=candidate is best,
        )
        for candidate in standings.candidates
        if len(candidate.outcomes) >= min_example_count or candidate is race.start
    ]
    frontier: list[FrontierRow] = []
    for row in sorted(rows, key=lambda row: (round(row["tokens"]), -row["accuracy"])):
        beats_cheaper_rows = all(row["accuracy"] >= other["accuracy"] + _MIN_FRONTIER_GAIN for other in frontier)
        if beats_cheaper_rows or row["selected"] or row is rows[0]:
            frontier.append(row)
    return frontier


def _list_cut_stages(
    race: Race, standings: Standings, best: Candidate, unbuilt_stages: Sequence[str]
) -> list[CutStage]:
    # The comparison of `best` with the starting program belongs to the stage of `best`.
    undecided = {best if candidate is race.start else candidate for candidate in race.rank_contenders(standings, best)}
    untried_counts = Counter([*(candidate.stage for candidate in race.list_untried()), *unbuilt_stages])
    undecided_counts = Counter(candidate.stage for candidate in undecided)
    stages = dict.fromkeys([*(candidate.stage for candidate in race.candidates[1:]), *unbuilt_stages])
    return [
        CutStage(stage=stage, untried=untried_counts[stage], undecided=undecided_counts[stage])
        for stage in stages
        if untried_counts[stage] or undecided_counts[stage]
    ]


def _format_cut_stage(cut_stage: CutStage) -> str:
    counts = {"not tried": cut_stage["untried"], "undecided": cut_stage["undecided"]}
    return f"{cut_stage['stage']} ({', '.join(f'{count} {label}' for label, count in counts.items() if count)})"
