"""Reading the tensors of a checkpoint, from a file, a folder or the hub."""
