"""Annotate a capture in shards on a Spark cluster, and sum its traffic by process and site.

    spark-submit --master URL traffic.py CAPTURE -o FOLDER --shards N

Every node must see `hmtt`, the capture and FOLDER at the same paths.
"""

import argparse
import json
import re
import subprocess
import sys
import warnings
from pathlib import Path

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as sql

NEEDED_COLUMNS = (
    "op,class,source,process_id,pid,process,mapping,site_id,site,unsure,kernel_name"
)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__,
        allow_abbrev=False,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        epilog="Other options, such as --layout and the filters, go to `hmtt export`.",
    )
    parser.add_argument("capture", type=Path)
    parser.add_argument(
        "-o", "--output", type=Path, required=True, help="for the Parquet files"
    )
    parser.add_argument("--shards", type=int, help="default: four a core")
    parser.add_argument("--hmtt", default="hmtt", help="the command, on every node")
    parser.add_argument(
        "--all-columns", action="store_true", help="keep them for later queries"
    )
    arguments, rest = parser.parse_known_args()
    if arguments.shards is not None and arguments.shards < 1:
        parser.error("--shards is 1 or more")
    if any(arguments.output.glob("*")):
        parser.error(f"{arguments.output} is not empty: choose another -o")
    arguments.rest = rest
    return arguments


def run(command: list[str]) -> list[str]:
    """Returns the command's warnings."""
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise ChildProcessError(done.stderr.strip())
    return [line for line in done.stderr.splitlines() if "warning: " in line]


def export_shards(spark: SparkSession, arguments: argparse.Namespace) -> DataFrame:
    """A task that Spark runs again replaces its file whole, so no row counts twice."""
    count = arguments.shards or 4 * spark.sparkContext.defaultParallelism
    export = [arguments.hmtt, "export", str(arguments.capture.resolve())]
    export += [*arguments.rest, "--format=parquet", "--threads=1"]
    columns = "default,kernel_name" if arguments.all_columns else NEEDED_COLUMNS
    # With all columns, the user may name further ones.
    is_chosen = any(word.startswith("--columns") for word in arguments.rest)
    if not (arguments.all_columns and is_chosen):
        export.append(f"--columns={columns}")
    folder = arguments.output.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    files = [folder / f"shard-{number:05}.parquet" for number in range(1, count + 1)]
    commands = [
        [*export, f"--shard={number}/{count}", f"--output={file}"]
        for number, file in enumerate(files, 1)
    ]
    # The first shard builds the index if there is none, so the others need not.
    try:
        warnings = run(commands[0])
    except OSError as error:
        sys.exit(str(error))
    if others := commands[1:]:
        tasks = spark.sparkContext.parallelize(others, len(others))
        warnings += tasks.flatMap(run).collect()
    for warning in dict.fromkeys(warnings):
        print(warning, file=sys.stderr)
    # Hadoop's sign that a folder has all its parts.
    (folder / "_SUCCESS").touch()
    # Hadoop reads a path as a pattern.
    return spark.read.parquet(
        "file://" + re.sub(r"[][{}*?\\]", r"\\\g<0>", str(folder))
    )


def traffic(
    accesses: DataFrame, name: Column, identity: Column, other_name: Column
) -> list[object]:
    """The rows of `hmtt report`, given the name and identity of an attributed access's row,
    and the name of any other that has more of one than its class."""
    attributed = sql.col("class") == "attributed"
    rows = accesses.groupBy(
        sql.when(attributed, name)
        .otherwise(sql.coalesce(other_name, sql.format_string("[%s]", "class")))
        .alias("name"),
        sql.when(attributed, sql.col("pid")).alias("pid"),
        sql.when(attributed, sql.col("process_id")),
        sql.when(attributed, identity),
    ).agg(
        sql.count_if(sql.col("op") == "R").alias("reads"),
        sql.count_if(sql.col("op") == "W").alias("writes"),
    )
    largest_first = rows.orderBy((rows.reads + rows.writes).desc(), "name", "pid")
    shown = largest_first.select("name", "pid", "reads", "writes")
    return [row.asDict() for row in shown.collect()]


def by_site(accesses: DataFrame) -> list[object]:
    preparation = sql.col("source") == "preparation"
    name = (
        sql.when(preparation, "[preparation]")
        .when(sql.col("site").isNotNull(), sql.col("site"))
        .when(sql.col("unsure").contains("object"), "[one of several]")
        .otherwise(sql.coalesce("mapping", sql.lit("[one of several]")))
    )
    has_no_object = ~sql.coalesce("unsure", sql.lit("")).contains("object")
    shared = sql.coalesce("site", sql.when(has_no_object, sql.col("mapping")))
    of_kernel = "kernel_name" if "kernel_name" in accesses.columns else "mapping"
    other_name = sql.when(sql.col("class") == "ambiguous", shared).when(
        sql.col("class") == "kernel", sql.col(of_kernel)
    )
    return traffic(
        accesses, name, sql.when(~preparation, sql.col("site_id")), other_name
    )


def main() -> None:
    # spark-submit joins them to the JSON. PySpark has one for each new pandas.
    warnings.simplefilter("ignore", FutureWarning)
    arguments = parse_arguments()
    with SparkSession.builder.appName("hmtt traffic").getOrCreate() as spark:
        accesses = export_shards(spark, arguments)
        kind = sql.when(sql.col("class") == "kernel", sql.col("mapping"))
        by_process = traffic(accesses, sql.col("process"), sql.col("pid"), kind)
        json.dump(
            {"process": by_process, "site": by_site(accesses)}, sys.stdout, indent=2
        )
        print()


if __name__ == "__main__":
    main()
