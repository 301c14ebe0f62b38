"""Find the hops of your own questions, then a model's accuracy by hops: python examples/analyze_own_data.py"""

from sample import IMAGES, QUESTIONS

import hopscope

hopscope.analyze(QUESTIONS, paths="ktprompt", images=IMAGES, out="runs/hops")
summary = hopscope.evaluate(QUESTIONS, images=IMAGES, analysis="runs/hops", out="runs/by_hops")
for hops, group in summary["by_hops"].items():
    print(f"{hops}-hop: {group['accuracy']:.1f}% of {group['n']}")
hopscope.report("runs/by_hops", "runs/hops", out="runs/hops.html")
