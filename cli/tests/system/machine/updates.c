// GUPS: 1,000,000 random updates of a table of 256 MiB, in a region. With an argument, in small pages.
// Behind a cache of 8 MiB, 31 in 32 updates read a line and write one. With small pages and 1,536
// entries, 97.7% miss the TLB.

#include <hmtt.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { WORDS = 1 << 25, UPDATES = 1000000 };

int main(int argc, char **argv) {
    uint64_t *table = aligned_alloc(2 << 20, WORDS * sizeof *table), random = 1;
    madvise(table, WORDS * sizeof *table, argc > 1 ? MADV_NOHUGEPAGE : MADV_HUGEPAGE);
    for (size_t i = 0; i < WORDS; i += 512) table[i] = i;
    hmtt_region_begin("gups");
    for (int update = 0; update < UPDATES; update++) {
        random = random * 6364136223846793005u + 1442695040888963407u;
        table[random >> 39] ^= random;
    }
    hmtt_region_end();
    printf("%lu\n", table[512]);
}
