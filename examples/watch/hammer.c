// Opens the same DRAM rows of its own memory again and again. It reads one line from each of more
// pages than there are banks, so rows keep closing each other, and from more than the cache holds,
// so every read reaches the bus. No single line is read often.
//
//     cc -O2 -g examples/watch/hammer.c -o hammer
//     hmtt run -o hammered --llc 256K -- ./hammer
//     hmtt watch hammered

#include <stddef.h>

enum { PAGE = 4096, LINE = 64, PAGES = 160, ROUNDS = 45000 };

static volatile char pages[PAGES][PAGE];

int main(void) {
    for (size_t page = 0; page < PAGES; page++)
        pages[page][0] = 1;
    for (size_t round = 0; round < ROUNDS; round++)
        for (size_t page = 0; page < PAGES; page++)
            (void)pages[page][round * LINE % PAGE];
    return 0;
}
