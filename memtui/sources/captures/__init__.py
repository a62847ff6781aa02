"""A model's inputs, and the queries, keys and values that running them gives."""
