"""Holds the package's results equal to the command's text, which others' readers take in."""

import csv
import datetime
import json
import os
import subprocess
import sys
import unittest

import duckdb
import hmtt
import pandas as pd
import polars as pl
import pyarrow as pa

PATH = "-a cap"
capture = hmtt.open(PATH)


def command(*words):
    program = os.path.join(os.path.dirname(sys.executable), "hmtt")
    return subprocess.check_output([program, *words, "--", PATH], text=True)


class Tables(unittest.TestCase):
    def test_reports_have_the_commands_rows_and_trust(self):
        expected = json.loads(
            command("report", "--json", "--by=site", "--process=sort", "--to=90ms")
        )
        table = capture.report(
            by="site", process=["sort"], to=datetime.timedelta(seconds=0.09)
        )
        self.assertEqual(
            (table.to_pylist(), table.trust), (expected["rows"], expected["trust"])
        )
        self.assertGreater(len(table), 3)
        both = capture.report(by=["process", "mapping"])
        self.assertEqual(both.to_pandas().pid.dtype, "Int64")
        self.assertEqual(
            duckdb.sql('select sum(reads + writes) from "both"').fetchall()[0][0],
            both.trust["accesses"],
        )
        self.assertIn("[heap]", pl.DataFrame(both)["mapping"].to_list())

    def test_accesses_equal_the_csv(self):
        accesses = capture.accesses(process="sort")
        rows = csv.DictReader(
            command("export", "--format=csv", "--process=sort").splitlines()
        )
        batches = 0
        for batch in accesses:
            batches += 1
            for own, row in zip(batch.to_pylist(), rows):
                for name, cell in own.items():
                    text = (
                        ""
                        if cell is None
                        else hex(cell)
                        if name.endswith("addr")
                        else str(cell)
                    )
                    if text != row[name].removeprefix("'"):
                        self.fail(f"{name}: {own} {row}")
        self.assertTrue(batches > 1 and next(rows, None) is None)
        self.assertEqual(accesses.trust, capture.report(process="sort").trust)
        self.assertEqual(accesses.trust, capture.accesses(process="sort").trust)

    def test_each_reader_keeps_addresses_whole_and_names_once(self):
        accesses = capture.accesses(columns=["vaddr", "process", "op"])
        count = capture.info().trust["accesses"]
        for frame in [accesses.to_pandas(), pa.table(accesses).to_pandas()]:
            self.assertEqual(
                list(map(str, frame.dtypes)), ["Int64", "category", "category"]
            )
            self.assertTrue(len(frame) == count and frame.vaddr.isna().any())
        self.assertEqual(
            pd.DataFrame.from_arrow(accesses).vaddr.max(), frame.vaddr.max()
        )
        self.assertEqual(pl.DataFrame(accesses)["vaddr"].max(), frame.vaddr.max())
        self.assertEqual(
            duckdb.sql("select max(vaddr), count(*) from accesses").fetchall()[0],
            (frame.vaddr.max(), count),
        )
        command("export", "--format=arrow", "--columns=op", "-o", "all.arrows")
        self.assertEqual(len(pl.read_ipc_stream("all.arrows")), count)

    def test_a_stream_that_is_left_ends_its_command(self):
        next(iter(capture.accesses()))
        self.assertRaises(ChildProcessError, os.wait)

    def test_events_have_every_field(self):
        expected = list(map(json.loads, command("events").splitlines()))
        events = capture.events()
        self.assertEqual(events["kind"].to_pylist(), [it["kind"] for it in expected])
        self.assertEqual(set(events.column_names), set().union(*expected))
        self.assertEqual(len(events.to_pandas()), len(pl.DataFrame(events)))
        allocs = capture.events(kind="alloc")
        own = [
            (int(it["vaddr"], 16), it["site"])
            for it in expected
            if it["kind"] == "alloc"
        ]
        self.assertEqual([(it["vaddr"], it["site"]) for it in allocs.to_pylist()], own)
        self.assertEqual(events.trust, capture.info().trust)
        self.assertEqual(len(capture.events(kind="dma", to="1ns").to_pandas().pid), 0)

    def test_each_analysis_has_tables_and_trust(self):
        for question in [
            "rows",
            "cache",
            "tlb",
            "power",
            "placement",
            "phases",
            "sharing",
        ]:
            expected = json.loads(command("analyze", question, "--json"))
            found = capture.analyze(question)
            self.assertEqual(
                (list(found), found.trust), (list(expected), expected["trust"])
            )
            for key, table in found.items():
                if isinstance(table, hmtt.Table):
                    self.assertEqual(len(table.to_pandas()), len(expected[key]))
        self.assertIsInstance(
            capture.analyze("rows", by="process")["processes"], hmtt.Table
        )

    def test_errors_carry_the_commands_message(self):
        for text, call in [
            ("nowhere", lambda: hmtt.open("nowhere")),
            ('no column "colour"', lambda: capture.accesses(columns="colour")),
            ("colour", lambda: capture.report(by="colour")),
            ("--colour", lambda: capture.events(colour=1)),
            ("colour", lambda: capture.analyze("colour")),
            ("lock", lambda: capture.analyze("locks")),
            ("--help", lambda: capture.report(region="--help")),
        ]:
            self.assertRaisesRegex(hmtt.Error, text, call)


unittest.main(testRunner=unittest.TextTestRunner(sys.stdout))
