"""The kinds of key-value memory, one module for each family."""
