// Takes a known number of page faults in each region, while mistreating the counters' descriptors.
#define _GNU_SOURCE
#include <assert.h>
#include <fcntl.h>
#include <hmtt.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static void fault(const char *region, size_t pages) {
    volatile char *memory =
        mmap(0, pages * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise((void *)memory, pages * 4096, MADV_NOHUGEPAGE);
    hmtt_region_begin(region);
    for (size_t page = 0; page < pages; page++)
        memory[page * 4096] = 1;
    hmtt_region_end();
}

static void *thread(void *unused) {
    fault("threads", 100);
    return unused;
}

int main(void) {
    assert(setrlimit(RLIMIT_NOFILE, &(struct rlimit){1024, 1024}) == 0);
    int lowest = dup(0);
    close(lowest);

    hmtt_region_begin("outer");
    fault("inner", 500);
    for (int index = 0; index < 3; index++) {
        pthread_t other;
        pthread_create(&other, 0, thread, 0);
        pthread_join(other, 0);
    }
    hmtt_region_end();
    assert(dup(0) == lowest);

    if (fork() == 0) {
        fault("child", 200);
        _exit(0);
    }
    wait(0);

    // A pipe takes the counters' numbers, and must keep its byte.
    int ends[2];
    char byte;
    assert(pipe2(ends, O_NONBLOCK) == 0 && write(ends[1], "x", 1) == 1);
    for (int number = 512; number < 520; number++)
        dup2(ends[0], number);
    fault("replaced", 400);
    assert(read(512, &byte, 1) == 1);

    // An entry in which the counters are closed has no figures.
    hmtt_region_begin("closed");
    closefrom(512);
    hmtt_region_end();
    fault("closed", 50);

    hmtt_region_begin("sleep");
    usleep(10000);
    hmtt_region_end();
}
