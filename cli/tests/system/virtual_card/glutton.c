// Takes memory until it is killed. It needs little code, so the guest does not thrash first.

#include <sys/mman.h>

int main(void) {
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE;
    while (mmap(0, 16 << 20, PROT_READ | PROT_WRITE, flags, -1, 0) != MAP_FAILED) {}
    return 1;
}
