// Two threads read their own stacks and thread-local blocks. Then two forked workers read one shared
// table. Last, a library's variable is read, and after dlclose other memory in its place.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define SIZE (2 << 20)
#define PASSES 8

#ifdef LIBRARY
char of_the_library[SIZE] __attribute__((aligned(4096)));
#else
static __thread char own[SIZE];
static char table[SIZE];

#define READER(name)                                                       \
    __attribute__((noinline)) static void name(volatile char *bytes) {     \
        memset((char *)bytes, sizeof #name, bytes == table ? 0 : SIZE);    \
        for (long i = 0; i < (long)PASSES * SIZE; i += 64) bytes[i % SIZE]; \
    }
READER(read_own)
READER(read_stack)
READER(read_shared)
READER(read_library)
READER(read_successor)

// One thread at a time takes page faults. Linux 7 loses events if two are preempted in a hook and its spare.
static pthread_mutex_t faulting = PTHREAD_MUTEX_INITIALIZER;

static void *work(void *unused) {
    char on_stack[SIZE];
    pthread_mutex_lock(&faulting);
    explicit_bzero(own, SIZE);
    explicit_bzero(on_stack, SIZE);
    pthread_mutex_unlock(&faulting);
    read_own(own);
    read_stack(on_stack);
    return unused;
}

int main(int argc, char **argv) {
    pthread_t threads[2];
    pthread_mutex_lock(&faulting);
    for (int i = 0; i < 2; i++) pthread_create(&threads[i], NULL, work, NULL);
    pthread_mutex_unlock(&faulting);
    work(NULL);
    for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);

    memset(table, argc, SIZE);
    for (int i = 0; i < 2; i++)
        if (fork() == 0) {
            for (int pass = 0; pass < 8; pass++) read_shared(table);
            _exit(0);
        }
    while (wait(NULL) > 0) {}

    void *library = dlopen(argv[1], RTLD_NOW);
    char *variable = dlsym(library, "of_the_library");
    read_library(variable);
    dlclose(library);
    // Past the shim, which would name it.
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
    if (syscall(SYS_mmap, variable, SIZE, PROT_READ | PROT_WRITE, flags, -1, 0) != (long)variable) abort();
    read_successor(variable);
}
#endif
