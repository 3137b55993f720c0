// What the tests call as `hmtt`: notes its arguments, and then becomes the real binary.
// A shell script would change the environment and the signal mask on the way.
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// One file a call, because guests and their host cannot append to the same.
static void note(const char *folder, char **words) {
    char *path;
    int file = asprintf(&path, "%s/XXXXXX", folder) < 0 ? -1 : mkstemp(path);
    if (file < 0) return;
    // A test may have set `ulimit -f`.
    sighandler_t before = signal(SIGXFSZ, SIG_IGN);
    while (*words && write(file, *words, strlen(*words) + 1) > 0) words++;
    signal(SIGXFSZ, before);
    close(file);
}

int main(int count, char **words) {
    const char *folder = getenv(FOLDER_VARIABLE);
    if (folder && count > 0) note(folder, words);
    execv(BINARY, words);
    perror(BINARY);
    return 127;
}
