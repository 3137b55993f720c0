// Maps, moves and unmaps anonymous memory. A file that it maps is no object.
#include "common.h"

#include <fcntl.h>

int main(int argc, char **argv) {
    int file = open(argv[0], O_RDONLY);
    for (int i = 0; i < COUNT; i++) {
        void *start = mmap(NULL, OTHER_SIZE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        start = mremap(start, OTHER_SIZE, SIZE, MREMAP_MAYMOVE);
        assert(munmap(start, SIZE) == 0);
        assert(munmap(mmap(NULL, SIZE, PROT_READ, MAP_PRIVATE, file, 0), SIZE) == 0);
    }
}
