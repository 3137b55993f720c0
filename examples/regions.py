"""Marks regions and names a buffer from Python.

    pip install .
    hmtt run -o regions --llc 1M -- python3 examples/regions.py
    hmtt report regions --by region
    hmtt report regions --by object

Look for one read of "haystack" for each 64 of its bytes, in each of the two regions.
"""

import sys

import hmtt


def main() -> None:
    haystack = bytearray(b"x") * (int(sys.argv[1]) if len(sys.argv) > 1 else 16 << 20)
    hmtt.name(haystack, "haystack")
    with hmtt.region("search"):
        print(haystack.find(b"y"))
    with hmtt.region("copy"):
        print(len(bytes(haystack)))


if __name__ == "__main__":
    main()
