"""The explorer without a terminal: its state, its keys, its background work and its frames."""
