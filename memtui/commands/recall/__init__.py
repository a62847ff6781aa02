"""`memtui recall`: measure one experiment."""
