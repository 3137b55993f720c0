// Reads a constant from its own file, says where that lies, and stays for a while.
#include <stdio.h>
#include <unistd.h>

static const char constant[] __attribute__((aligned(64))) = "this stands once in the file";

int main(void) {
    printf("%lu\n", (unsigned long)constant + (*(const volatile char *)constant == 0));
    usleep(100000);
}
