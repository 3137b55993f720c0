// A storm of page faults and nothing else: faults MEBIBYTES PASSES
#include <stdlib.h>
#include <sys/mman.h>

int main(int count, char **arguments) {
    if (count != 3) return 2;
    size_t size = atol(arguments[1]) << 20;
    for (int pass = atoi(arguments[2]); pass > 0; pass--) {
        char *start = mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (start == MAP_FAILED) return 1;
        madvise(start, size, MADV_NOHUGEPAGE);
        for (size_t at = 0; at < size; at += 4096) start[at] = 1;
        munmap(start, size);
    }
}
