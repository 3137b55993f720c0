// A table of 1.25 MiB, and a malloc and a free for each few look-ups. Behind a cache of 2 MiB it should
// miss nothing once it is warm.
#include <stdlib.h>

int main(void) {
    enum { LINES = 20480 };
    volatile long *table = calloc(LINES, 64);
    unsigned long state = 1;
    for (int round = 0; round < 150000; round++) {
        free(malloc(32));
        for (int look = 0; look < 4; look++) {
            state = state * 6364136223846793005UL + 1;
            table[(state >> 33) % LINES * 8]++;
        }
    }
}
