"""Generate multi-hop questions from scene graphs, add a hop to existing questions, and score question generators.

Terms used throughout the package:

- A *chain* is a path of relations in a scene graph. Each relation on it is a *link*, or one hop.
- The *head* is the object that a question asks about. An *anchor* is an object through which a link identifies another.
- A *distractor* is another object that a phrase would also match if the chain's last link were removed.
- A question is *shortcut-free* if every hop is required: without the last one, it has several answers.
- A graph is *complete* if whatever it does not state is false. The annotations of a photograph never are.
"""
