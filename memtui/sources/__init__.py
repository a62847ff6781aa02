"""Where Problems come from: drawn at random, read from files, or captured from a model."""
