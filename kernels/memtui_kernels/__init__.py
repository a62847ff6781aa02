"""memtui's Numba kernels: arrays in, arrays out. Internal; use the `memtui` package."""

import threading

compiling = threading.Event()  # set while a kernel that was not on disk is being compiled
