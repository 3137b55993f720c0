// Has `operator new` throw through the probes, and prints the objects that it does get.
#include <cstdint>
#include <cstdio>
#include <new>
#include <unistd.h>

static volatile size_t too_much = SIZE_MAX / 4;
static char *volatile kept;

static void report(void *object, size_t size) {
    printf("object %d %lu %zu\n", gettid(), reinterpret_cast<uintptr_t>(object), size);
}

extern "C" __attribute__((noipa)) void allocate_all() {
    for (size_t size = 1001; size < 1100; size++) {
        try {
#ifdef MIMALLOC // It aborts instead.
            throw std::bad_alloc();
#endif
            kept = new char[too_much];
            _exit(1);
        } catch (const std::bad_alloc &) {
            kept = size % 2 ? new char[size] : new (std::nothrow) char[size];
            report(kept, size);
            report(kept, 0);
            delete[] kept;
        }
    }
}

int main() {
    printf("main %d\n", getpid());
    allocate_all();
}
