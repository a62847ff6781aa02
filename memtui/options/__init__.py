"""Declaring, parsing, stepping and printing an option."""
