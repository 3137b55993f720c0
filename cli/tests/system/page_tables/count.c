// Prints the CPU time of 20 million instructions, in microseconds.
#include <stdio.h>
#include <time.h>

int main(void) {
    long turns = 10 * 1000 * 1000;
    clock_t before = clock();
    __asm__ volatile("1: dec %0; jnz 1b" : "+r"(turns));
    printf("%ld", clock() - before);
}
