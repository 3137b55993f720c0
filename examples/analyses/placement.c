// Uses its largest and coldest array first, which is the worst case for first-touch placement.
//
//     hmtt run -o placement.capture --llc 256K -- ./placement
//     hmtt analyze placement placement.capture --fast 1M --slow nvm
//
// `archive` (4 MiB) is read once and `index` (512 KiB) 100 times, while `journal` (512 KiB) is
// written 20 times. The last two belong in the fast tier. First touch leaves them out of it, and each
// page of `journal` then takes 20 × 64 writes, and 64 more when the kernel clears it. All reads are
// in order, so either prefetcher makes nearly all of them hit in a DRAM cache.

#include "common.h"

enum { ARCHIVE = 4 * MIB, INDEX = 512 * KIB, JOURNAL = 512 * KIB };

int main(void) {
    read_every(LINE, in_small_pages("archive", ARCHIVE), ARCHIVE, 1);
    Array index = in_small_pages("index", INDEX), journal = in_small_pages("journal", JOURNAL);
    for (int round = 0; round < 20; round++) {
        read_every(LINE, index, INDEX, 5);
        write_every(LINE, journal, JOURNAL, 1);
    }
    evict();
}
