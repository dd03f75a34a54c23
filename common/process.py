"""Settings for a whole process. Only the command makes them, since it owns its process."""

import atexit
import ctypes
import gc
import os
import platform

M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD = -1, -2, -3


def tune_process() -> None:
    """Call it before importing torch. What the user has set in the environment stays."""
    # Left alone, torch's idle threads spin for milliseconds, on a core that their partner may be waiting for.
    if not os.environ.keys() & {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT", "KMP_BLOCKTIME"}:
        os.environ.update(GOMP_SPINCOUNT="1000", KMP_BLOCKTIME="0")
    # glibc hands each large tensor's memory back to the system, which must then clear it for the next.
    if platform.libc_ver()[0] == "glibc" and not any(
        n.startswith(("MALLOC_", "GLIBC_TUN")) for n in os.environ
    ):
        for option, megabytes in ((M_MMAP_THRESHOLD, 32), (M_TRIM_THRESHOLD, 256), (M_TOP_PAD, 64)):
            ctypes.CDLL(None).mallopt(option, megabytes * 2**20)
    # Imports make a million lasting objects, which the collector would walk again and again, and at exit.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
