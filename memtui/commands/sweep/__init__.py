"""`memtui sweep`: measure the ratio over lists of settings."""
