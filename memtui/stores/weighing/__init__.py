"""How the stores compute their weights, with NumPy and the kernels."""
