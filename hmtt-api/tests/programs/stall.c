// Stops its parent, which is the daemon that records it, and loses events meanwhile: those of small
// objects, and of a large one that takes the place of another. It prints where the objects lie.
#ifndef WITHOUT_REGIONS
#include <hmtt.h>
#else
#define hmtt_region_begin(name)
#define hmtt_region_end()
#endif

#include "common.h"

enum { LARGE = 2 << 20, LINE = 64 };

static char table[LARGE];

// `keep` stops the call to malloc from becoming a jump.
#define MAKER(name) \
    static __attribute__((noinline, no_icf)) char *name(void) { return keep(malloc(LARGE)); }
MAKER(make_kept)
MAKER(make_replaced)
MAKER(make_successor)

static void read_lines(const char *region, const volatile char *array) {
    hmtt_region_begin(region);
    for (size_t at = 0; at < LARGE; at += LINE) array[at];
    hmtt_region_end();
}

int main(void) {
    mallopt(M_MMAP_THRESHOLD, LARGE / 2);
    char *kept = memset(make_kept(), 1, LARGE);
    keep(make_kept());  // lies between the two
    char *replaced = memset(make_replaced(), 1, LARGE);
    uintptr_t place = (uintptr_t)replaced;
    keep(memset(table, 1, LARGE));
    read_lines("replaced", replaced);
    read_lines("table before", table);
    churn(1);
    usleep(100000);

    kill(getppid(), SIGSTOP);
    usleep(100000);
    churn(30 * COUNT);
    free(replaced);
    char *successor = memset(make_successor(), 2, LARGE);
    kill(getppid(), SIGCONT);
    sleep(1);

    assert((uintptr_t)successor == place);
    read_lines("kept", kept);
    read_lines("table after", table);
    read_lines("successor", successor);
    printf("kept %lu %d\nreplaced %lu %d\n", (uintptr_t)kept, LARGE, place, LARGE);
}
