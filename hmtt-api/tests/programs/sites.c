// Allocates through a wrapper, from frames of every shape.
#include "common.h"

#include <alloca.h>

__attribute__((noinline)) void *xmalloc(size_t size) { return keep(malloc(size)); }

__attribute__((noinline)) void load_table(void) {
    free(xmalloc(SIZE));  // the site
    keep(NULL);
}

__attribute__((noipa)) void with_alloca(size_t size) {
    keep(alloca(size));
    load_table();
    keep(NULL);
}

__attribute__((noipa)) void realigned(size_t size) {
    _Alignas(64) char aligned[64];
    keep(aligned);
    keep(alloca(size));
    with_alloca(size);
    keep(NULL);
}

int main(void) {
    for (int i = 0; i < COUNT; i++) realigned(16 * (i % 7) + 1);
    keep(NULL);
}
