// Reads two pairs of arrays side by side, 16,384 lines of each.
//
//     hmtt run -o rows.capture --llc 256K -- ./rows
//     hmtt analyze rows rows.capture
//
// `left` and `right` are always in one bank and in different rows, so each read conflicts.
// `ahead` is one row further on than `behind`, in the next bank, so 127 of 128 reads hit.

#include "common.h"

enum { ROW = 8 * KIB };

static void read_side_by_side(Array first, Array second) {
    for (size_t at = 0; at < MIB; at += LINE) {
        (void)first[at];
        (void)second[at];
    }
}

int main(void) {
    Array left = in_huge_pages("left", MIB), right = in_huge_pages("right", MIB);
    Array behind = in_huge_pages("behind", MIB), ahead = in_huge_pages("ahead", MIB + ROW);
    evict();
    hmtt_region_begin("aligned");
    read_side_by_side(left, right);
    hmtt_region_end();
    hmtt_region_begin("shifted");
    read_side_by_side(behind, ahead + ROW);
    hmtt_region_end();
}
