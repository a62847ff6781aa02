"""The vector types and operations that kernels are built from."""
