// Asks nothing of its allocator but one object.
#include "common.h"

int main(void) {
    free(keep(malloc(SIZE)));
}
