"""`memtui size`: find the d_k or the bytes that a load needs."""
