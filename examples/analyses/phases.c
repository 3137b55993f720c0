// Goes through three phases between its start-up and its exit, which make several more.
//
//     hmtt run -o phases.capture --llc 256K -- ./phases
//     hmtt analyze phases phases.capture
//
// It reads `input` (1 MiB) 64 times, writes `output` (2 MiB) 32 times, and reads `table` (512 KiB)
// 16 times with much work between reads, at under a quarter of the bandwidth.

#include "common.h"

enum { INPUT = MIB, OUTPUT = 2 * MIB, TABLE = 512 * KIB };

int main(void) {
    Array input = in_huge_pages("input", INPUT), output = in_huge_pages("output", OUTPUT);
    Array table = in_huge_pages("table", TABLE);
    read_every(LINE, input, INPUT, 64);
    write_every(LINE, output, OUTPUT, 32);
    read_every(LINE / 16, table, TABLE, 16);
}
