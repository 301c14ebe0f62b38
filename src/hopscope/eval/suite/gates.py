"""Apply a suite's gates to the runs of one invocation."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hopscope.errors import CostLimitError, InputError
from hopscope.eval.suite.formats import format_change
from hopscope.eval.suite.grid import GridRun, compute_change
from hopscope.eval.suite.history import History
from hopscope.eval.suite.loading import HOPS, get_baseline_key
from hopscope.eval.suite.naming import RunKey
from hopscope.eval.suite.records import GateResult, GateStatus
from hopscope.eval.suite.results import InvocationResults
from hopscope.eval.suite.schema import BaselineSettings, GateSettings

COMPLETION_GATE = "completes"
_Outcome = tuple[GateStatus, str]  # with a message


def apply_gates(results: InvocationResults, history: History) -> list[GateResult]:
    """Apply the built-in gate `completes` to every run, and each gate of the file to the runs that it selects.

    Args:
        results: The runs of the latest invocation.
        history: The invocations, including that one.

    Returns:
        One result for each gate and run. Verdicts are corrected for all comparisons that the gates make.
    """
    suite = results.suite
    gate_results = []
    for key in suite.keys:
        status, message = _check_completion(results.runs[key], suite.settings.max_errors)
        gate_results.append(GateResult(gate=COMPLETION_GATE, run=str(key), status=status, message=message))
    checks = [(gate, key) for gate in suite.settings.gates for key in suite.select_runs(gate)]
    comparison_count = sum(gate.no_worse_than is not None for gate, _ in checks)
    for gate, key in checks:
        try:
            status, message = _check_gate(gate, key, results, history, comparison_count)
        except CostLimitError:  # a judge has rescored a run
            raise
        except InputError as error:  # such as a baseline with other questions
            status, message = "failed", str(error)
        gate_results.append(GateResult(gate=_format_gate_name(gate), run=str(key), status=status, message=message))
    return gate_results


def _find_missing_result(run: GridRun) -> str | None:
    """Return why a run can pass no gate, if that is so."""
    if run.summary is None:
        return "the run stopped"
    has_only_errors = run.summary["errors"] >= (run.summary["n"] or len(run.dataset.examples))
    return "every question failed" if has_only_errors else None


def _check_completion(run: GridRun, max_errors: int) -> _Outcome:
    if run.summary is None:
        return "failed", f"the run stopped: {run.error}"
    error_count = run.summary["errors"]
    reason = _find_missing_result(run)
    if not reason and error_count > max_errors:
        reason = f"failed questions: {error_count}, but max_errors is {max_errors}"
    if reason:
        return "failed", f"{reason}; see {run.directory}"
    return "passed", f"failed questions: {error_count}"


def _check_gate(
    gate: GateSettings, key: RunKey, results: InvocationResults, history: History, comparison_count: int
) -> _Outcome:
    run = results.runs[key]
    reason = _find_missing_result(run)
    if reason:
        return "failed", reason
    columns = results.suite.match_gate_columns(gate, key.data)
    if gate.no_worse_than is None:
        estimates = _select_groups(gate, columns, results.get_summary(key, gate.metric) or {})
        messages = {label: f"{group['accuracy']:.2f} on {group['n']} questions" for label, group in estimates.items()}
        failed_labels = [label for label, group in estimates.items() if group["accuracy"] < gate.min_accuracy]
        return _build_outcome(messages, failed_labels)
    baseline_directory = _find_baseline(gate.no_worse_than, key, results, history)
    if baseline_directory is None:
        return "skipped", "no earlier invocation holds a baseline for this run"
    before = results.read_scores(key, baseline_directory, gate.metric)
    after = results.read_scores(key, run.directory, gate.metric)
    changes = _select_groups(gate, columns, compute_change(before, after, columns, comparison_count))
    messages = {
        label: f"{change['before']:.2f} to {change['after']:.2f} on {change['n']} questions, {format_change(change)}"
        for label, change in changes.items()
    }
    failed_labels = [label for label, change in changes.items() if change["verdict"] in ("worse", None)]
    status, message = _build_outcome(messages, failed_labels)
    return status, f"{message}; the baseline is {baseline_directory}"


def _find_baseline(
    baseline: BaselineSettings, key: RunKey, results: InvocationResults, history: History
) -> Path | None:
    if baseline.run:
        return Path(results.suite.file.resolve_path(baseline.run))
    baseline_key = get_baseline_key(key, baseline)
    if baseline_key:
        reason = _find_missing_result(results.runs[baseline_key])
        if reason:
            raise InputError(f"the baseline {baseline_key} has no result: {reason}")
        return results.runs[baseline_key].directory
    number = history.find_earlier_run(key, must_have_passed=baseline.invocation == "last_passed")
    return None if number is None else history.get_directory(number, key)


def _select_groups(gate: GateSettings, columns: list[str], result: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    """Return the parts of a summary or a comparison that a gate checks, by label."""
    groupings = {column: result["by"][column] for column in columns}
    if HOPS in gate.by:
        groupings[HOPS] = result["by_hops"]
    selected = {} if gate.groups else {"overall": result}
    for column, groups in groupings.items():
        for name in gate.groups or groups:
            if name not in groups:
                raise InputError(f"group {column}={name} has no scored question")
            selected[f"[{column}={name}]"] = groups[name]
    return selected


def _build_outcome(messages: Mapping[str, str], failed_labels: list[str]) -> _Outcome:
    """Describe the failed groups, or else the first one."""
    labels = failed_labels or list(messages)[:1]
    return "failed" if failed_labels else "passed", "; ".join(f"{label} {messages[label]}" for label in labels)


def _format_gate_name(gate: GateSettings) -> str:
    if gate.name:
        return gate.name
    baseline = gate.no_worse_than
    if baseline:
        name = f"no worse than {'/'.join(baseline.model_dump(exclude_none=True).values())}"
    else:
        name = f"at least {gate.min_accuracy:g}"
    if gate.by:
        name += f" by {', '.join(gate.by)}"
    if gate.groups:
        name += f"={', '.join(gate.groups)}"
    return f"{name} ({gate.metric})" if gate.metric else name
