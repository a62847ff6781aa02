"""Declaring, parsing and stepping an option."""
