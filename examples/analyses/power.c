// Reads two arrays of 32,768 lines, in a cheap order and in a dear one, and then computes.
//
//     hmtt run -o power.capture --llc 256K -- ./power
//     hmtt analyze power power.capture
//
// With the default DRAM a read costs 2.806 nJ and opening a row 4.234 nJ. `along` opens a row once
// in 128 reads, and takes 0.093 mJ; `across` opens one every time, and takes 0.231 mJ. While the
// program computes, the two ranks draw 881 mW for standby and refresh.

#include "common.h"

// The next row of the same bank is this far on.
enum { SIZE = HUGE_PAGE, NEXT_ROW = 256 * KIB };

int main(void) {
    Array along = in_huge_pages("along", SIZE), across = in_huge_pages("across", SIZE);
    evict();
    read_every(LINE, along, SIZE, 1);
    for (size_t start = 0; start < NEXT_ROW; start += LINE)
        read_every(NEXT_ROW, across + start, SIZE, 1);
    for (int round = 0; round < 5 * 1000 * 1000; round++)
        __asm__ volatile("");
}
