"""On PYTHONPATH, this makes Python's wall clock run ahead by the seconds in a shared file."""

import mmap
import os
import struct
import time

if path := os.environ.get("CLOCK_OFFSET_FILE"):
    with open(path, "rb") as file:
        offset = mmap.mmap(file.fileno(), 8, access=mmap.ACCESS_READ)
    true_time = time.time
    time.time = lambda: true_time() + struct.unpack("d", offset)[0]
