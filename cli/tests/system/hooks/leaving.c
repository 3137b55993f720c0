// Its first thread leaves, or with an argument a second one runs that command. The second then
// allocates objects of 77,001 bytes until its input ends. With STAY, the first does that.
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

static void *volatile kept;

static void *go_on(void *command) {
    char **words = command;
    if (*words) execv(*words, words);
    for (struct pollfd input = {.events = POLLIN}; poll(&input, 1, 5) == 0; free(kept))
        kept = malloc(77001);
    free(kept = malloc(77002));
    exit(0);
}

int main(int argc, char **argv) {
#ifdef STAY
    go_on(argv + 1);
#endif
    pthread_t thread;
    pthread_create(&thread, NULL, go_on, argv + 1);
    if (argc > 1) pause();
    pthread_exit(NULL);
}
