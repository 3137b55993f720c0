// Reads the clock so often that interrupts come right after a reading.

#include <x86intrin.h>

int main(void) {
    unsigned long long start = __rdtsc();
    while (__rdtsc() - start < 400000000) {}
}
