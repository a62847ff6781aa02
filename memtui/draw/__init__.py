"""Answers and charts, for a terminal, a paper or a script. It knows no command."""
