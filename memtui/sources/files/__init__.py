"""Readers of the file formats that hold vectors."""
