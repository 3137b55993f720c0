// Allocates on the smallest thread stack, and on a coroutine stack below a guard page.
#include "common.h"

#include <limits.h>
#include <ucontext.h>

static void *work(void *unused) {
    churn(COUNT);
    return unused;
}

static void coroutine(void) { churn(COUNT); }

int main(void) {
    pthread_attr_t small;
    pthread_t thread;
    pthread_attr_init(&small);
    assert(pthread_attr_setstacksize(&small, PTHREAD_STACK_MIN) == 0);
    assert(pthread_create(&thread, &small, work, NULL) == 0);
    pthread_join(thread, NULL);

    char *stack = mmap(NULL, 6 * 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert(mprotect(stack + 4096, 4 * 4096, PROT_READ | PROT_WRITE) == 0);
    ucontext_t here, there;
    getcontext(&there);
    there.uc_stack = (stack_t){.ss_sp = stack + 4096, .ss_size = 4 * 4096};
    there.uc_link = &here;
    makecontext(&there, coroutine, 0);
    swapcontext(&here, &there);
}
