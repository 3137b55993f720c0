// Makes each call of the C interface once.
#include "common.h"

#include <hmtt.h>

static char arena[4096];

__attribute__((noinline)) static void carve(void) {
    hmtt_pool_alloc(arena + 64, SIZE);
    hmtt_pool_free(arena + 64);
}

int main(void) {
    errno = EDOM;
    hmtt_region_begin("outer");
    hmtt_region_begin("inner, \"quoted\" é");
    hmtt_name_range(arena, sizeof arena, "arena");
    hmtt_sensitive(arena, 32, NULL);
    carve();
    hmtt_tag(UINT64_MAX);
    hmtt_send("queue", 7, 100);
    hmtt_receive("queue", 8, 200);
    hmtt_region_end();
    hmtt_region_end();
    hmtt_card_pause();
    hmtt_card_start();
    hmtt_card_stop();
    assert(errno == EDOM);
    printf("%d\n", hmtt_is_recording());
}
