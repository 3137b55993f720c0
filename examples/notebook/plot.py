"""Traces `orders.py`, and plots its DRAM traffic by the line that allocated the memory.

    pip install . pandas matplotlib
    python examples/notebook/plot.py [ROWS]

It leaves the capture `orders.hmtt` and the plot `traffic.png` in the working directory. Look for
the line that calls `pd.concat`: it has more traffic than the rest of the job.
"""

import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import hmtt

JOB = Path(__file__).with_name("orders.py")
CAPTURE = "orders.hmtt"
MEGABYTES_EACH = 64 / 1e6


def trace(rows: str) -> None:
    shutil.rmtree(CAPTURE, ignore_errors=True)
    command = Path(sysconfig.get_path("scripts"), "hmtt")
    flags = ["--machine", "simple", "--llc", "1M", "--only", "job"]
    subprocess.run(
        [command, "run", "-o", CAPTURE, *flags, "--", sys.executable, JOB, rows],
        check=True,
    )


def main() -> None:
    trace(sys.argv[1] if len(sys.argv) > 1 else "500000")
    report = hmtt.open(CAPTURE).report(by="site", site=f"{JOB.name}:")
    lines = report.to_pandas().set_index("name")[["reads", "writes"]] * MEGABYTES_EACH
    for name, megabytes in lines.sum(axis="columns").items():
        print(f"{megabytes:8.1f} MB  {name}")
    print(f"Events that were lost: {report.trust['lost_events']}")

    axes = lines[::-1].plot.barh(stacked=True, xlabel="DRAM traffic (MB)", ylabel="")
    axes.figure.savefig("traffic.png", bbox_inches="tight")


if __name__ == "__main__":
    main()
