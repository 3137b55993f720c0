// Has more stacks than a thread remembers. The path to each object spells its size.
#include "common.h"

static void descend(unsigned path, int level);

__attribute__((noipa)) static void zero(unsigned path, int level) {
    descend(path, level);
    keep(NULL);
}

__attribute__((noipa)) static void one(unsigned path, int level) {
    descend(path, level);
    keep(&level);
}

static inline __attribute__((always_inline)) void descend(unsigned path, int level) {
    if (level == 16)
        free(keep(malloc(COUNT * 10 + path)));
    else
        (path >> level & 1 ? one : zero)(path, level + 1);
}

int main(void) {
    for (unsigned round = 0; round < 36 * COUNT; round++) {
        descend(round * 40503 % 65536, 0);
        descend(round / 2 * 40503 % 65536, 0);
    }
}
