"""Generate 3-hop questions from scene graphs, and evaluate the model on them: python examples/three_hop_set.py"""

from sample import IMAGES, SCENE_GRAPHS

import hopscope

hopscope.generate(SCENE_GRAPHS, images=IMAGES, hops=3, out="runs/three_hops.json")
for example in hopscope.read_questions("runs/three_hops.json").examples:
    print(example.question, example.answer)
summary = hopscope.evaluate("runs/three_hops.json", images=IMAGES, out="runs/three_hops")
print(f"{summary['accuracy']:.1f}% of {summary['n']}")
