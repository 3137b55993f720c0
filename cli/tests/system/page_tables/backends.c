// Two readers, one after the other, go over 8 MiB that a parent fills in a shared GiB of huge pages.
// The first has joined its page table before the filling, and the second does so after it.
#define _GNU_SOURCE
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { USED = 8 << 20 };

static int read_all(volatile char *start) {
    prctl(PR_SET_NAME, "reader");
    for (long at = 0; at < USED; at += 64) (void)start[at];
    return 0;
}

int main(void) {
    int flags = MAP_SHARED | MAP_ANONYMOUS | MAP_HUGETLB | MAP_NORESERVE | MAP_FIXED_NOREPLACE;
    char *start = mmap((void *)(64ul << 30), 1 << 30, PROT_READ | PROT_WRITE, flags, -1, 0), byte;
    int joined[2], filled[2];
    if (start == MAP_FAILED || pipe(joined) || pipe(filled)) return 1;
    start[0] = 1;
    if (fork() == 0)
        return write(joined[1], start, 1) != 1 || read(filled[0], &byte, 1) != 1 || read_all(start);
    if (read(joined[0], &byte, 1) != 1) return 1;
    memset(start, 1, USED);
    if (write(filled[1], start, 1) != 1 || wait(0) < 0) return 1;
    return fork() == 0 ? read_all(start) : wait(0) < 0;
}
