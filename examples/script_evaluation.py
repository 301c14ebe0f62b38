"""Evaluate two programs, write a report, and fail if the second is worse: python examples/script_evaluation.py"""

import sys

from sample import IMAGES, QUESTIONS

import hopscope

for program in ("direct", "best"):
    summary = hopscope.evaluate(QUESTIONS, images=IMAGES, program=program, out=f"runs/{program}")
    print(f"{program}: {summary['accuracy']:.1f}% of {summary['n']}, with {summary['errors']} errors")

hopscope.report("runs/direct", "runs/best", out="runs/report.html")
(change,) = hopscope.compare("runs/direct", "runs/best")["comparisons"]
print(f"{change['difference']:+.1f} points: {change['verdict']}")
if change["verdict"] == "worse" or any(change["errors"]):
    sys.exit(1)
