"""Reading the tensors in a file, a module for each kind. Files are only ever read."""
