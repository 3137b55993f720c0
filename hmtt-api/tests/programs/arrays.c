// Arrays of known traffic, for a cache of 256 KiB. Two of them take turns at one address.
#include <hmtt.h>

#include "common.h"

enum { MIB = 1 << 20, LINE = 64, TURNS = 20, BRIEF = 768 << 10 };

static __attribute__((noinline)) void read_lines(const volatile char *array, size_t size, int passes) {
    while (passes--)
        for (size_t at = 0; at < size; at += LINE) array[at];
}

// `keep` stops the call to malloc from becoming a jump.
#define MAKER(name) \
    static __attribute__((noinline, no_icf)) char *name(size_t size) { return keep(malloc(size)); }
MAKER(make_small)
MAKER(make_large)
MAKER(make_odd)
MAKER(make_even)

int main(void) {
    mallopt(M_MMAP_THRESHOLD, 32 * MIB);
    mallopt(M_TRIM_THRESHOLD, 64 * MIB);
    char *small = memset(make_small(MIB), 1, MIB), *large = memset(make_large(4 * MIB), 1, 4 * MIB);
    free(keep(memset(keep(malloc(BRIEF)), 1, BRIEF)));
    read_lines(large, 4 * MIB, 1);

    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    hmtt_region_begin("known");
    hmtt_tag(7);
    read_lines(small, MIB, 5);
    read_lines(large, 4 * MIB, 2);
    for (int turn = 0; turn < TURNS; turn++) {
        char *brief = turn % 2 ? make_odd(BRIEF) : make_even(BRIEF);
        read_lines(brief, BRIEF, turn % 2 ? 6 : 3);
        free(brief);
    }
    hmtt_region_end();
    pthread_mutex_unlock(&lock);
    return 0;
}
