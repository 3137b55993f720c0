// Reads one byte from each 4 KiB of two 16 MiB arrays, ten times over.
//
//     hmtt run -o tlb.capture --llc 256K --tlb -- ./tlb
//     hmtt analyze tlb tlb.capture --region reads
//
// The 4,096 pages of `small` overflow a TLB of 1,536 entries, so there are 40,960 walks: 80 for each
// group of eight pages, in the order of their addresses. Huge pages would save all but 8 of them, as
// `huge` shows.

#include "common.h"

enum { SIZE = 16 * MIB, PASSES = 10 };

int main(void) {
    Array small = in_small_pages("small", SIZE), huge = in_huge_pages("huge", SIZE);
    printf("%p\n", (void *)small);
    hmtt_region_begin("reads");
    read_every(PAGE, small, SIZE, PASSES);
    read_every(PAGE, huge, SIZE, PASSES);
    hmtt_region_end();
}
