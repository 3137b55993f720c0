// Starts itself with vfork, whose child allocates, and with posix_spawn.
#include "common.h"

#include <spawn.h>

int main(int argc, char **argv) {
    churn(COUNT);
    if (argc > 1) return 0;
    char *arguments[] = {argv[0], "child", NULL};
    pid_t child = vfork();
    if (child == 0) {
        free(keep(malloc(SIZE)));
        _exit(execv(argv[0], arguments));
    }
    await(child);
    assert(posix_spawn(&child, argv[0], NULL, NULL, arguments, environ) == 0);
    await(child);
    churn(COUNT);
}
