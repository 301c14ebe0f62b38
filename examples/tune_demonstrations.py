"""Give a program demonstrations, your own and an optimizer's: python examples/tune_demonstrations.py"""

import dspy
from sample import IMAGES, QUESTIONS

import hopscope

program = hopscope.Direct()
program.predict.demos = [
    dspy.Example(image=hopscope.ImageFile(IMAGES / "coffee.png"), question="What is the spoon made of?", answer="metal")
]
hopscope.save_program(program, "runs/chosen.json")
(call,) = hopscope.prompts(IMAGES / "chelsea.png", "What animal is this?", "runs/chosen.json")
print(call["text"], call["output"])

# `keep_any` saves the optimizer's result whatever its gain is, and measures it on images that the optimizer never saw.
result = hopscope.optimize(
    QUESTIONS, images=IMAGES, program="direct", optimizer="bootstrap", shots=2, keep_any=True, out="runs/tuned.json"
)
print("{before:.1f}% before and {after:.1f}% after, on {n} questions: {verdict}".format(**result["held_out"]))
