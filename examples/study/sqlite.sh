#!/bin/sh
# Fills a table in memory, indexes it, and joins it with itself.
exec sqlite3 :memory: "
    create table t as select value as i, hex(value * 2654435761 % 4294967296) as h,
        zeroblob(100) as payload from generate_series(1, 100000);
    create index by_h on t(h);
    select sum(length(b.payload)) from t a join t b on a.h = b.h;"
