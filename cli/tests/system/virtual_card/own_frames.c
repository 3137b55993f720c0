// Reads every line of an array, then prints each page's address and, from pagemap, its frame's.

#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PAGES = 512, PAGE = 4096 };

int main(void) {
    volatile char *array =
        mmap(NULL, PAGES * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int pass = 0; pass < 2; pass++)
        for (int byte = 0; byte < PAGES * PAGE; byte += 64)
            array[byte]++;

    int pagemap = open("/proc/self/pagemap", O_RDONLY);
    for (uintptr_t page = 0; page < PAGES; page++) {
        uintptr_t vaddr = (uintptr_t)array + page * PAGE;
        uint64_t entry;
        if (pread(pagemap, &entry, sizeof entry, vaddr / PAGE * sizeof entry) != sizeof entry)
            return 1;
        printf("%#lx,%#lx\n", vaddr, (entry & ((1UL << 55) - 1)) * PAGE);
    }
    return 0;
}
