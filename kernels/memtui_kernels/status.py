"""What the kernels are doing, for a progress display. Importing this does not load Numba."""

import threading

compiling = threading.Event()  # set while a kernel that was not on disk is being compiled
