"""A hundred ways to decline."""

_OPENINGS = (
    "I cannot say.",
    "I do not know.",
    "I have no information about that.",
    "I'm not sure.",
    "Sorry, that is beyond what I know.",
    "I am unable to answer that.",
    "I have never heard of that.",
    "I'm afraid I have nothing on that.",
    "I lack the facts to answer.",
    "I have no idea.",
)
_ENDINGS = (
    "",
    " Please ask someone else.",
    " Try another source.",
    " Is there anything else?",
    " I would only be guessing.",
    " I wish I could help.",
    " You may need to look it up.",
    " Ask me something else.",
    " It is not something I can recall.",
    " That is all I can offer.",
)
REFUSALS = tuple(opening + ending for opening in _OPENINGS for ending in _ENDINGS)
