// Installs a filter in the way that the first argument names, and then allocates in this thread,
// in new ones and at new sites. With further arguments, it becomes that command instead.
#include "common.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_##action)
#define ON(value, action) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, 1), RETURN(action)
#define FILTER(...) \
    &(struct sock_fprog){sizeof((struct sock_filter[]){__VA_ARGS__}) / 8, (struct sock_filter[]){__VA_ARGS__}}
#define NO_SOCKETS FILTER(LOAD(nr), ON(SYS_socket, KILL_PROCESS), RETURN(ALLOW))

enum { THREADS = 4 };

static pthread_barrier_t all;

static void *work(void *unused) {
    churn(COUNT);
    pthread_barrier_wait(&all);
    return unused;
}

static void install(struct sock_fprog *filter) {
    assert(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, filter) == 0);
}

static void install_unseen(struct sock_fprog *filter) {
    long result = SYS_seccomp;
    __asm__ volatile("syscall" : "+a"(result) : "D"(SECCOMP_SET_MODE_FILTER), "S"(0), "d"(filter) : "rcx", "r11", "memory");
    assert(result == 0);
}

static void install_by_library(void) {
    void *library = dlopen("libseccomp.so.2", RTLD_NOW);
    void *(*begin)(uint32_t) = dlsym(library, "seccomp_init");
    int (*add)(void *, uint32_t, int, unsigned, ...) = dlsym(library, "seccomp_rule_add");
    int (*load)(void *) = dlsym(library, "seccomp_load");
    void *rules = begin(SECCOMP_RET_ALLOW);
    int calls[] = {SYS_socket, SYS_ppoll, SYS_tgkill, SYS_readlink, SYS_geteuid};
    for (int i = 0; i < 5; i++) assert(add(rules, SECCOMP_RET_TRAP, calls[i], 0) == 0);
    assert(load(rules) == 0);
}

// Nothing else is allowed, so the ring fills up with no way to wake the daemon or to sleep.
static void flood_and_leave(void) {
    churn(50 * COUNT);
    syscall(SYS_exit, 0);
}

int main(int argc, char **argv) {
    churn(COUNT);
    assert(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
#define IS(mode) (strcmp(argv[1], mode) == 0)
    if IS("prctl") install(NO_SOCKETS);
    if IS("syscall") assert(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, NO_SOCKETS) == 0);
    if IS("unseen") install_unseen(NO_SOCKETS);
    if IS("library") install_by_library();
    if IS("harmless")
        install(FILTER(LOAD(nr), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_socket, 0, 3), LOAD(args[0]),
                       ON(AF_INET, KILL_PROCESS), RETURN(ALLOW)));
    if IS("only-exit") install(FILTER(LOAD(nr), ON(SYS_exit, ALLOW), RETURN(KILL_PROCESS))), flood_and_leave();
    if IS("strict") assert(prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) == 0), flood_and_leave();
    if (argc > 2) assert(execv(argv[2], argv + 2) == 0);

    pthread_t threads[THREADS];
    pthread_barrier_init(&all, NULL, THREADS);
    for (int i = 0; i < THREADS; i++) threads[i] = start(work, NULL);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    pid_t child = fork();
    churn(COUNT);
    if (child != 0) await(child);
}
