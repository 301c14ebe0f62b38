"""A `dspy.ReAct` agent that uses the grounder as a tool: python examples/react.py IMAGE QUESTION"""

import sys

import dspy

import hopscope


class AnswerWithGrounding(dspy.Signature):
    """First find the thing that the question is about, then submit the answer."""

    question: str = dspy.InputField()
    answer: str = dspy.OutputField()


# A small model needs demos of the tool-call format.
DEMOS = [
    {
        "question": question,
        "next_thought": f"I will find the {object_name}.",
        "tool_calls": [{"name": "find", "args": {"phrase": object_name}}],
    }
    for question, object_name in [("Is there a bicycle?", "bicycle"), ("Where is the lamp?", "lamp")]
]


class GroundingAgent(dspy.Module):
    def forward(self, image, question):
        agent = dspy.ReAct(AnswerWithGrounding, tools=[hopscope.grounding_tool(image)], max_iters=2)
        agent.react.demos = DEMOS
        return agent(question=question)


if __name__ == "__main__":
    hopscope.configure()
    result = GroundingAgent()(image=hopscope.ImageFile(sys.argv[1]), question=sys.argv[2])
    for turn in result.history.messages:
        for call in turn["tool_calls"].tool_call_results.tool_call_results:
            print(f"{call.name}: {call.value!r}")
