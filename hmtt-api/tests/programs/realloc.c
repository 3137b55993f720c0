// Each object grows, fails to grow, and is shrunk to nothing.
#include "common.h"

int main(void) {
    for (int i = 0; i < COUNT; i++) {
        void *object = realloc(keep(malloc(OTHER_SIZE)), SIZE);
        assert(realloc(keep(object), SIZE_MAX / 2) == NULL && errno == ENOMEM);
        assert(realloc(keep(object), 0) == NULL);
    }
}
