"""Streams all accesses of a capture. With `--pandas`, also gives the bytes that a row takes there."""

import json
import sys

import hmtt

accesses = hmtt.open(sys.argv[1]).accesses(columns=sys.argv[2])
if "--pandas" in sys.argv:
    frame = accesses.to_pandas()
    size = frame.memory_usage(deep=True).sum() / len(frame)
    print(json.dumps({"rows": len(frame), "bytes": size}))
else:
    print(json.dumps({"rows": sum(map(len, accesses))}))
