"""One folder for each command. docs/architecture.md shows how to add one."""
