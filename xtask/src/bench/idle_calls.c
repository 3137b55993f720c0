// Calls of hmtt-api, to be timed without a daemon.
#include <hmtt.h>

int main(void) {
    for (long round = 0; round < 100000000; round++) {
        hmtt_region_begin("idle");
        hmtt_tag(round);
        hmtt_pool_alloc(&round, 8);
        hmtt_region_end();
    }
}
