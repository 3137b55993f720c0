"""Print a CSV or Parquet file as JSON, read by code that is not ours."""

import csv
import json
import sys

path = sys.argv[1]
if path.endswith(".csv"):
    with open(path, newline="") as file:
        table = {"rows": list(csv.DictReader(file, strict=True))}
else:
    import duckdb

    result = duckdb.read_parquet(path)
    notes = "select decode(value) from parquet_kv_metadata(?) where key = 'hmtt.trust'"
    table = {
        "rows": [dict(zip(result.columns, row)) for row in result.fetchall()],
        "types": sorted({str(kind) for kind in result.types}),
        "trust": json.loads(duckdb.execute(notes, [path]).fetchone()[0]),
    }
print(json.dumps(table))
