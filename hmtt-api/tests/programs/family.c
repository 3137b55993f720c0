// Nine ways to get an object, COUNT times each.
#include "common.h"

int main(void) {
    for (int i = 0; i < COUNT; i++) {
        void *aligned;
        assert(posix_memalign(&aligned, 64, SIZE) == 0);
        void *objects[] = {
            aligned,           malloc(SIZE),  calloc(SIZE, 1),           realloc(keep(NULL), SIZE),
            memalign(64, SIZE), valloc(SIZE), aligned_alloc(64, SIZE),   pvalloc(SIZE),
            reallocarray(keep(NULL), SIZE, 1),
        };
        for (size_t j = 0; j < sizeof objects / sizeof *objects; j++) free(keep(objects[j]));
    }
}
