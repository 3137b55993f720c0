// Reads an array of 16 MiB in stages. Before each, it computes for about 100 ms of the guest's time.
// With an argument, a thread ends inside the region, and then the card is paused around it.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "hmtt.h"

enum { SIZE = 16 << 20 };
static volatile char *array;

static void compute(void) {
    for (long step = 0; step < 50000000; step++) __asm__ volatile("");
}

static void scan(void) {
    for (long at = 0; at < SIZE; at += 64) (void)array[at];
}

static void *never_leave(void *unused) {
    hmtt_region_begin("scan");
    scan();
    return unused;
}

int main(int count, char **arguments) {
    (void)arguments;
    array = memset(malloc(SIZE), 1, SIZE);
    if (count > 1) {
        pthread_t thread;
        pthread_create(&thread, NULL, never_leave, NULL);
        pthread_join(thread, NULL);
        scan();
        hmtt_card_pause();
        never_leave(NULL);
        hmtt_region_end();
        hmtt_card_start();
        scan();
        return 0;
    }
    for (int stage = 0; stage < 2; stage++) {
        compute();
        hmtt_region_begin("other");
        scan();
        hmtt_region_begin("scan");
        hmtt_region_begin("inner");
        scan();
        hmtt_region_end();
        scan();
        hmtt_region_end();
        scan();
        hmtt_region_end();
    }
}
