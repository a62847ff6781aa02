"""`memtui heads`: find the attention heads of a model that recall."""
