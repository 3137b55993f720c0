// Counts an event as dropped, with a note whose ranges and times make no sense.
#include "common.h"

enum { FIRST_RANGE = 1, DROPPED = 256 / 8, FLAGS = 292 / 4, SINCE = 304 / 8, UNTIL };

int main(void) {
    churn(1);
    char line[512];
    uint64_t *header = NULL;
    FILE *maps = fopen("/proc/self/maps", "r");
    while (!header && fgets(line, sizeof line, maps))
        if (strstr(line, "hmtt-ring")) sscanf(line, "%p", (void **)&header);
    uint64_t ranges[] = {4096, -1, 900, 100, -2, -1, 8, 24, 16, 32};
    memcpy(header + FIRST_RANGE, ranges, sizeof ranges);
    ((uint32_t *)header)[FLAGS] = -1;
    header[SINCE] = -1;
    header[UNTIL] = 0;
    __atomic_store_n(header + DROPPED, 1, __ATOMIC_RELEASE);
}
