// A library with thread-local data. NAME is the function that allocates.
#include "common.h"

static __thread char scratch[4096];

__attribute__((noinline)) static void NAME(void) {
    keep(scratch);
    churn(COUNT);
}

void run(void) { NAME(); }
