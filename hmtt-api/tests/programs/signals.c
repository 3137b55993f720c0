// A handler maps memory, COUNT times, while the thread is often inside the shim.
#include "common.h"

#include <sys/time.h>

static volatile sig_atomic_t handled;

static void handle(int signal) {
    if (handled == COUNT) return;
    munmap(mmap(NULL, SIZE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), SIZE);
    handled++;
}

int main(void) {
    signal(SIGALRM, handle);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 50}, {0, 50}}, NULL);
    while (handled < COUNT) free(keep(malloc(OTHER_SIZE)));
}
