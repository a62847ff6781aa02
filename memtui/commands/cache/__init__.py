"""`memtui cache`: find how far a model's KV cache can shrink."""
