"""A real model's attention heads: a map of them all, and one up close.

The modules beside this one put the picked head into the Recall, Ladder and Context views.
"""

from memtui.explorer.views.heads.map import HeadsView

__all__ = ["HeadsView"]
