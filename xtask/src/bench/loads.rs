//! What several benchmarks record.

pub const SQL: &str = "
    create table t as with recursive n(i) as (select 1 union all select i + 1 from n where i < 200000)
        select i, hex(i * 2654435761 % 4294967296) as h from n;
    create index by_h on t(h);
    select count(*) from t a join t b on a.h = b.h;";
pub const STORM: &str = "./faults 64 12";
pub const FAULTS: f64 = (64 * 256 * 12) as f64;
pub const PYTHON: &str = "import json
for _ in range(5): json.loads(json.dumps({str(n): [n, n / 3, str(n)] for n in range(100000)}))";
