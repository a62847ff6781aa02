"""`memtui analyze`: measure a user's keys or checkpoint."""
