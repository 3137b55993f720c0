"""Count the rows in which the files `csv` and `parquet` differ, as DuckDB reads them."""

import duckdb

cells = []
for name in duckdb.read_parquet("parquet").columns:
    number = name in ("paddr", "vaddr")
    cell = f"c.{name}::bigint" if number else f"ltrim(c.{name}, chr(39))"
    cells.append(f"{cell}::varchar is distinct from p.{name}::varchar")
query = f"""
    select count(*), count(*) filter ({" or ".join(cells)})
    from read_csv('csv', all_varchar = true) c positional join read_parquet('parquet') p
"""
print("{} rows, {} differ".format(*duckdb.sql(query).fetchall()[0]))
