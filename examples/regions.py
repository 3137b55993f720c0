"""Marks regions and names a buffer from Python, with ctypes alone.

    hmtt-api/install.sh sdk
    LD_LIBRARY_PATH=sdk/lib hmtt run -o python --llc 1M -- python3 examples/regions.py
    hmtt report python --by region
    hmtt report python --by object

Look for one read of "haystack" for each 64 of its bytes, in each of the two regions.
"""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager

hmtt = ctypes.CDLL("libhmtt_api.so")
hmtt.hmtt_region_begin.argtypes = [ctypes.c_char_p]
hmtt.hmtt_name_range.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_char_p]


@contextmanager
def region(text: str) -> Iterator[None]:
    hmtt.hmtt_region_begin(text.encode())
    try:
        yield
    finally:
        hmtt.hmtt_region_end()


def name(buffer: bytearray, text: str) -> None:
    """For a NumPy array, pass `array.ctypes.data` and `array.nbytes` instead."""
    start = ctypes.addressof(ctypes.c_char.from_buffer(buffer))
    hmtt.hmtt_name_range(start, len(buffer), text.encode())


def main() -> None:
    haystack = bytearray(b"x") * (int(sys.argv[1]) if len(sys.argv) > 1 else 16 << 20)
    name(haystack, "haystack")
    with region("search"):
        print(haystack.find(b"y"))
    with region("copy"):
        print(len(bytes(haystack)))


if __name__ == "__main__":
    main()
