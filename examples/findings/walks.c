// Looks up random places in a table that has small pages, as most systems give unless they are asked.

#include "common.h"

enum { SIZE = 64 * MIB, ENTRIES = SIZE / sizeof(long), LOOKUPS = 1000000 };

static APART long look_up(const long *table, uint64_t *random) {
    long sum = 0;
    for (int lookup = 0; lookup < LOOKUPS; lookup++) sum += table[next_random(random) % ENTRIES];
    return sum;
}

int main(int argc, char **argv) {
    long *table = aligned_alloc(HUGE_PAGE, SIZE), sum = 0;
    madvise(table, SIZE, is_fixed(argc, argv) ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
    memset(table, 1, SIZE);
    uint64_t random = 1;
    for (int round = rounds(2); round > 0; round--) sum ^= look_up(table, &random);
    printf("%ld\n", sum);
}
