"""Vectors, tiles and elementary functions: what kernels are built from."""
