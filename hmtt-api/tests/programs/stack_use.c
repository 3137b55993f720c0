// Prints the stack that each kind of call takes at worst: with no ring, at a new site, with a full
// ring. With an argument, there is a seccomp filter to be asked as well.
#include "common.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <ucontext.h>

enum { PAINT = 0xa5 };

static unsigned char stack[1 << 16];
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static void (*step)(void);
static unsigned char *top;

static void allocate(void) { churn(20 * COUNT); }
static void resize(void) { free(realloc(keep(calloc(1, SIZE)), OTHER_SIZE)); }
static void map(void) { munmap(mmap(NULL, SIZE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), SIZE); }
static void lock(void) { pthread_mutex_lock(&mutex), pthread_mutex_unlock(&mutex); }
void *mallocx(size_t, int) __attribute__((weak));
static void extended(void) { free(mallocx ? mallocx(SIZE, 0) : NULL); }

static void *nothing(void *unused) { return unused; }

static void coroutine(void) {
    top = __builtin_frame_address(0);
    step();
    keep(NULL);
}

static size_t measure(void) {
    ucontext_t here, there;
    memset(stack, PAINT, sizeof stack);
    getcontext(&there);
    there.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    there.uc_link = &here;
    makecontext(&there, coroutine, 0);
    swapcontext(&here, &there);
    unsigned char *lowest = stack;
    while (*lowest == PAINT) lowest++;
    return top - lowest;
}

int main(int argc, char **argv) {
    struct sock_fprog filter = {1, &(struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    if (argc > 1) assert(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
    // Private locks count once there has been a second thread.
    pthread_join(start(nothing, NULL), NULL);
    void (*steps[])(void) = {allocate, resize, map, lock, extended};
    for (int i = 0; i < 5; i++) {
        // The allocator's own first call is not the shim's doing.
        (step = steps[i])();
        // A forked child has no ring, and knows no stack.
        pid_t child = fork();
        if (child == 0) dprintf(1, "%zu\n", measure()), _exit(0);
        await(child);
    }
}
