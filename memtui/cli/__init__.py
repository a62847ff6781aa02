"""The command line: parse the arguments, ask the question, and print the answer."""
