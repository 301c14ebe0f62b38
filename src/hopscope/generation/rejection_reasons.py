"""The reasons for which `generate` and `expand` reject a question.

The values are stored in each row's `faults` and as the keys of a summary's `rejected`, so they must not change.
"""

# A generated question, checked against its image
LINK_NOT_VISIBLE = "a link is not in the picture"
DISPUTABLE_ANSWER = "its answer is open to dispute"
LAST_HOP_REDUNDANT = "its last hop is not needed in the picture"

# The text of a generated question
ANSWER_LEAKED = "it gives the answer away"
LINK_OMITTED = "it leaves out a link"
HIDDEN_NAME_LEAKED = "it names a thing that its links should find"
LINK_REVERSED = "it turns a link round"
NOT_FLUENT = "it is not fluent"
ANSWERED_WITHOUT_IMAGE = "it is answered without the image"

# The text of an expanded question
ENTITY_STILL_NAMED = "it still names the entity"
DESCRIPTION_NOT_FROM_ARTICLE = "its description is not from the article"
CONTENT_DROPPED = "it drops a part of the question"
DESCRIPTION_TOO_LONG = "its description is too long"
AMBIGUOUS_ATTACHMENT = "its description runs into the words after it"
ENTITY_NOT_RECOVERED = "its description does not lead back to the entity"
AMBIGUOUS_DESCRIPTION = "its description fits other things as well"
DESCRIPTION_CONTRADICTS_IMAGE = "its description does not fit the picture"
