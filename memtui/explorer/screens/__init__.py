"""Textual's side of the explorer: the frame's widget, and the screens that open over it."""
