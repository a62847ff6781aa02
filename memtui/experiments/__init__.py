"""Experiments: settings in, frozen results out. The explorer and the commands share them."""
