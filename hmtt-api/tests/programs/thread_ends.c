// Ends a thread in each way that there is. After each end it allocates an object of the next size.
#include "common.h"

enum { FIRST_STEP = 77001 };

static void step(int number) { keep(malloc(FIRST_STEP + number)); }

static void introduce(const char *role, pid_t tid) { dprintf(1, "%s %d\n", role, tid); }

static void *work(void *tid) {
    __atomic_store_n((pid_t *)tid, gettid(), __ATOMIC_RELEASE);
    churn(COUNT);
    return NULL;
}

static void *sleep_for_good(void *tid) {
    churn(COUNT);
    __atomic_store_n((pid_t *)tid, gettid(), __ATOMIC_RELEASE);
    for (;;) pause();
}

static int first_thread_has_ended(void) {
    char status[256] = {0};
    FILE *file = fopen("/proc/self/stat", "r");
    assert(fread(status, 1, sizeof status - 1, file) > 0 && fclose(file) == 0);
    return strstr(status, ") Z ") != NULL;
}

static void *go_on(void *program) {
    introduce("last", gettid());
    while (!first_thread_has_ended()) usleep(1000);
    step(1);

    pid_t child = vfork();
    if (child == 0) _exit(execl("/bin/true", "true", NULL));
    await(child);
    introduce("child", child);
    step(2);

    pid_t sleeper = 0;
    start(sleep_for_good, &sleeper);
    while (!__atomic_load_n(&sleeper, __ATOMIC_ACQUIRE)) usleep(1000);
    introduce("sleeper", sleeper);
    execl(program, program, "again", NULL);
    abort();
}

int main(int count, char **arguments) {
    if (count > 1) return step(3), 0;
    introduce("first", gettid());
    pid_t worker;
    pthread_join(start(work, &worker), NULL);
    introduce("worker", worker);
    while (tgkill(getpid(), worker, 0) == 0) usleep(1000);
    step(0);
    start(go_on, arguments[0]);
    pthread_exit(NULL);
}
