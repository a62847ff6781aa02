"""The explorer in a terminal. The only importer of Textual."""
