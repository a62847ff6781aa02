"""A folder for each command. docs/architecture.md shows how to add one.

In each, `__init__.py` has the question and its rows, `answer.py` the work and the verdict, and
`report.py` the wording and the charts.
"""

COMMANDS = {
    "recall": "one setting: the weights of a recall, and the figures",
    "sweep": "the ratio against M, for lists of stores and settings",
    "capacity": "the ladder: how much each store holds",
    "size": "the d_k that M memories need, or the most that fit in some bytes",
    "analyze": "the same figures for your own keys or checkpoint",
    "heads": "which attention heads of a real model recall",
    "ask": "give a real model a prompt, and see which memories answered",
    "cache": "how far a real model's KV cache can shrink",
    "check": "does this install give right answers?",
}
