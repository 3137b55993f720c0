// Replaces just two operators, on which all the others must go on relying.
#include "common.h"

static char pool[SIZE];
static int news, deletes;

__attribute__((noinline)) void *operator new(size_t) { return news++, pool; }
__attribute__((noinline)) void operator delete(void *) noexcept { deletes++; }

int main() {
    delete[] static_cast<char *>(keep(new char[SIZE]));
    operator delete(keep(operator new(SIZE)), SIZE);
    assert(news == 2 && deletes == 2);
    churn(COUNT);
}
