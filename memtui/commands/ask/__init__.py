"""`memtui ask`: find the heads and neurons that answer a prompt."""
