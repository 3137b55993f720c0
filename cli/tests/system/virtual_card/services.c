// Two processes read an array each: one in /web, and one that moves from there to another cgroup.
#include <assert.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SIZE = 2 << 20, LINE = 64 };

static void enter(const char *cgroup) {
    char path[256];
    snprintf(path, sizeof path, "/sys/fs/cgroup%s", cgroup);
    mkdir(path, 0755);
    int file = open(strcat(path, "/cgroup.procs"), O_WRONLY);
    assert(file >= 0 && write(file, "0", 1) == 1);
    close(file);
}

static volatile char *make_array(void) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE | MAP_POPULATE;
    char *array = mmap((void *)0x100000000, SIZE, PROT_READ | PROT_WRITE, flags, -1, 0);
    assert(array != MAP_FAILED);
    return array;
}

static void sweep(volatile char *array, int passes) {
    for (int pass = 0; pass < passes; pass++)
        for (size_t at = 0; at < SIZE; at += LINE) array[at];
}

int main(int count, char **arguments) {
    assert(count == 2);
    // The kernel may clear a new page twice, and a huge one would miss the cache both times.
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    enter("/web");
    if (fork() == 0) {
        sweep(make_array(), 3);
        return 0;
    }
    wait(NULL);
    volatile char *array = make_array();
    sweep(array, 5);
    enter(arguments[1]);
    sweep(array, 13);
}
