"""`memtui check`: test this install against reference values."""
