// Prints what a shim might disturb: errno, dlerror, descriptors, sizes and addresses.
#include "common.h"

int main(void) {
    errno = EDOM;
    char *first = keep(malloc(SIZE));
    for (int i = 0; i < 100 * COUNT; i++) free(keep(malloc(SIZE)));
    int after_success = errno;
    assert(keep(malloc(SIZE_MAX / 2)) == NULL);
    int after_failure = errno;
    char *second = keep(memalign(256, OTHER_SIZE));
    printf("%d %d %d %d\n", after_success, after_failure, dlerror() == NULL, dup(1));
    printf("%zu %td %td\n", malloc_usable_size(first), (char *)sbrk(0) - first, second - first);
}
