// A thread ends inside a region. The next one gets its id, and reads an array outside any region.
#include <hmtt.h>

#include "common.h"

static volatile char array[2 << 20];
static pid_t first;

static void *leave_open(void *unused) {
    first = gettid();
    hmtt_region_begin("left open");
    return unused;
}

static void *read_array(void *unused) {
    if (gettid() != first) return unused;
    for (size_t at = 0; at < sizeof array; at += 64) array[at];
    return &first;
}

int main(void) {
    memset((void *)array, 1, sizeof array);
    pthread_join(start(leave_open, NULL), NULL);
    for (void *has_read = NULL; !has_read; usleep(1000)) {
        FILE *last = fopen("/proc/sys/kernel/ns_last_pid", "w");
        assert(last && fprintf(last, "%d", first - 1) > 0 && fclose(last) == 0);
        pthread_join(start(read_array, NULL), &has_read);
    }
}
