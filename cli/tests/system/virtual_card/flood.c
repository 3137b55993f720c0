// Stops its parent, which is the daemon that records it, and fills the hooks' ring. While records
// are being lost, it and a child that changes no page table each read an array of their own.
#define _GNU_SOURCE
#include <assert.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SIZE = 1 << 20, LINE = 64, PASSES = 20, MOVES = 3000 };

static char *filled(void) {
    char *array = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert(array != MAP_FAILED);
    return memset(array, 1, SIZE);
}

static void read_lines(const volatile char *array, int passes) {
    for (int pass = 0; pass < passes; pass++)
        for (size_t at = 0; at < SIZE; at += LINE) array[at];
}

int main(void) {
    int orders[2], answers[2];
    char passes = 0;
    assert(pipe(orders) == 0 && pipe(answers) == 0);
    if (fork() == 0) {
        prctl(PR_SET_NAME, "bystander");
        close(orders[1]);
        char *array = filled();
        while (read(orders[0], &passes, 1) == 1) {
            read_lines(array, passes);
            assert(write(answers[1], &passes, 1) == 1);
        }
        _exit(0);
    }
    char *array = filled(), *here = filled(), *there = filled();
    // A first round, so that the child has had its faults.
    assert(write(orders[1], &passes, 1) == 1 && read(answers[0], &passes, 1) == 1);
    usleep(100000);

    kill(getppid(), SIGSTOP);
    usleep(100000);
    for (int move = 0; move < MOVES; move++) {
        char *from = here;
        here = mremap(from, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, there);
        assert(here == there);
        there = from;
    }
    passes = PASSES;
    assert(write(orders[1], &passes, 1) == 1 && read(answers[0], &passes, 1) == 1);
    read_lines(array, PASSES);
    kill(getppid(), SIGCONT);
    sleep(1);

    read_lines(array, PASSES / 2);
    close(orders[1]);
    wait(NULL);
}
