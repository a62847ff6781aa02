"""memtui's Numba kernels: arrays in, arrays out. Internal; use the `memtui` package."""
