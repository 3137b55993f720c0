// Writes a MiB to each of two files: by write(), which can fail, and by a mapping, which cannot.

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { SIZE = 1 << 20, PAGE = 4096 };

int main(void) {
    int mapped = open("mapped", O_RDWR | O_CREAT, 0600), written = creat("written", 0600);
    if (ftruncate(mapped, SIZE)) return 1;
    char *bytes = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, mapped, 0);
    memset(bytes, 1, SIZE);
    for (int done = 0; done < SIZE; done += PAGE)
        if (write(written, bytes, PAGE) < 0) return printf("write: %s\n", strerror(errno)) < 0;
    return 0;
}
