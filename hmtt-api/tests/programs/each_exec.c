// Prints LD_PRELOAD through each way of starting a program, once the folder in its argument is
// hidden. Each child has an untouched copy of the environment.
#include "common.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mount.h>

#define PROGRAM "/usr/bin/printenv"
#define WORDS "printenv", "LD_PRELOAD"
#define IN_CHILD(call) if (fork() == 0) call, _exit(0); wait(NULL)

int main(int argc, char **argv) {
    assert(mount("none", argv[1], "tmpfs", 0, NULL) == 0);
    char *words[] = {WORDS, NULL}, *own[] = {NULL, NULL}, *end = NULL;
    assert(asprintf(own, "LD_PRELOAD=%s", getenv("LD_PRELOAD")) > 0);
    IN_CHILD(execv(PROGRAM, words));
    IN_CHILD(execvp(PROGRAM, words));
    IN_CHILD(execl(PROGRAM, WORDS, end));
    IN_CHILD(execlp(PROGRAM, WORDS, end));
    IN_CHILD(execve(PROGRAM, words, own));
    IN_CHILD(execvpe(PROGRAM, words, own));
    IN_CHILD(fexecve(open(PROGRAM, O_RDONLY), words, own));
    IN_CHILD((posix_spawn(NULL, PROGRAM, NULL, NULL, words, own), wait(NULL)));
    // The environment comes in a register, as the first word on the stack, and further up.
    IN_CHILD(execle(PROGRAM, WORDS, end, own));
    IN_CHILD(execle(PROGRAM, WORDS, "A", "B", end, own));
    IN_CHILD(execle(PROGRAM, WORDS, "A", "B", "C", "D", "E", end, own));
}
