// A child has a wild write hit its ring. Its parent has a ring that the child cannot reach.
#include "common.h"

static int find_rings(char **first) {
    char line[512];
    int rings = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps))
        if (strstr(line, "hmtt-ring") && rings++ == 0) sscanf(line, "%p", (void **)first);
    fclose(maps);
    return rings;
}

int main(void) {
    churn(COUNT);
    pid_t child = fork();
    if (child == 0) {
        char *ring;
        assert(find_rings(&ring) == 1);
        memset(ring + 384, 0xee, 4096);
        __atomic_store_n((uint32_t *)ring, 500, __ATOMIC_RELEASE);
        _exit(0);
    }
    await(child);
    churn(COUNT);
}
