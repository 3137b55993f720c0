// Calls a function of each kind that the shim wraps, in a way that any C library has. With a
// library's path, it loads that and leaves the threads to it.
#include "common.h"

#include <spawn.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#ifndef WITHOUT_THREADS
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t shared = PTHREAD_RWLOCK_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static int count;

static void *add(void *unused) {
    assert(pthread_rwlock_tryrdlock(&shared) == EBUSY);
    for (int i = 0; i < COUNT; i++) {
        pthread_mutex_lock(&mutex);
        churn(1), count++;
        pthread_cond_signal(&changed);
        pthread_mutex_unlock(&mutex);
    }
    return unused;
}

void run(void) {
    assert(pthread_rwlock_wrlock(&shared) == 0);
    pthread_t threads[] = {start(add, NULL), start(add, NULL)};
    pthread_mutex_lock(&mutex);
    while (count < 2 * COUNT) pthread_cond_wait(&changed, &mutex);
    pthread_mutex_unlock(&mutex);
    pthread_join(threads[0], NULL), pthread_join(threads[1], NULL);
    printf("%d\n", count);
}
#endif

int main(int argc, char **argv) {
    if (argc > 1 && strcmp(argv[1], "child") == 0) return 0;
    free(realloc(keep(calloc(SIZE, 1)), OTHER_SIZE));
    free(keep(aligned_alloc(64, 128)));
    char *page = mmap64(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    page[0] = 1;
    assert(munmap(page, 4096) == 0 && syscall(SYS_getpid) == getpid());
    assert(prctl(PR_SET_NAME, "portable") == 0);
    pid_t child;
    assert(posix_spawn(&child, argv[0], NULL, NULL, (char *[]){argv[0], "child", NULL}, environ) == 0);
    await(child);
#ifdef WITHOUT_THREADS
    ((void (*)(void))dlsym(dlopen(argv[1], RTLD_NOW), "run"))();
#else
    run();
#endif
}
