// Preloaded after the shim: writes what backtrace() sees at some calls of malloc to $STACKS.
#include "common.h"

#include <execinfo.h>

void *__libc_malloc(size_t);

static FILE *log_file;

__attribute__((constructor)) static void open_log(void) {
    // The first call loads the unwinder.
    backtrace((void *[1]){0}, 1);
    FILE *file = fopen(getenv("STACKS"), "w");
    setvbuf(file, malloc(BUFSIZ), _IOLBF, BUFSIZ);
    log_file = file;
}

void *malloc(size_t size) {
    static unsigned calls;
    void *object = __libc_malloc(size), *frames[19];
    if (log_file != NULL && calls++ % 7 == 0) {
        // This function and the shim's two come first.
        int depth = backtrace(frames, 19);
        fprintf(log_file, "%zx %zx", (size_t)object, size);
        for (int i = 3; i < depth; i++) fprintf(log_file, " %zx", (size_t)frames[i]);
        fputc('\n', log_file);
    }
    return object;
}
