"""How weights are computed: the stores' use of NumPy and the kernels."""
