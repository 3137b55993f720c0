// Fetches one line of its own memory again and again, as flush and reload does. QEMU ignores
// clflush, so the line is evicted by reading others that share its set of the cache.
//
//     cc -O2 -g examples/watch/reload.c -o reload
//     hmtt run -o reloaded --llc 256K -- ./reload
//     hmtt watch reloaded

#include <stddef.h>

// Lines at one offset of their pages compete for few sets, whichever frames the pages are in.
enum { PAGE = 4096, RIVALS = 128, ROUNDS = 3000 };

static volatile char pages[1 + RIVALS][PAGE];

int main(void) {
    for (size_t page = 0; page <= RIVALS; page++)
        pages[page][0] = 1;
    for (int round = 0; round < ROUNDS; round++) {
        (void)pages[0][0];
        for (size_t rival = 1; rival <= RIVALS; rival++)
            (void)pages[rival][0];
    }
    return 0;
}
