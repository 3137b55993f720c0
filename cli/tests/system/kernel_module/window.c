// `window fill` has each word of the reserved memory hold its own physical address, through
// /dev/mem. `window check` then learns from those words what the module's device exposes.
#undef NDEBUG
#include <assert.h>
#include <fcntl.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { BASE = 0x10000000, SIZE = 1 << 20, HALF = SIZE / 2, PAGE = 4096 };

static void fill(void) {
    int memory = open("/dev/mem", O_RDWR | O_SYNC);
    uint64_t *words = mmap(NULL, SIZE, PROT_WRITE, MAP_SHARED, memory, BASE);
    assert(words != MAP_FAILED);
    for (size_t i = 0; i < SIZE / 8; i++) words[i] = BASE + 8 * i;
}

static void check(void) {
    int device = open("/dev/hmtt_window", O_RDWR);
    uint64_t *words = mmap(NULL, HALF, PROT_READ, MAP_SHARED, device, 0);
    assert(words != MAP_FAILED);
    for (size_t i = 0; i < HALF / 8; i++) assert(words[i] == BASE + HALF + 8 * i);
    uint64_t *last = mmap(NULL, PAGE, PROT_READ, MAP_SHARED, device, HALF - PAGE);
    assert(last != MAP_FAILED && *last == BASE + SIZE - PAGE);

    assert(mmap(NULL, HALF + PAGE, PROT_READ, MAP_SHARED, device, 0) == MAP_FAILED);
    assert(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, device, HALF) == MAP_FAILED);
    assert(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, device, -2 * PAGE) == MAP_FAILED);
    assert(mmap(NULL, PAGE, PROT_WRITE, MAP_SHARED, device, 0) == MAP_FAILED);
    assert(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, device, 0) == MAP_FAILED);
    assert(mprotect(words, PAGE, PROT_READ | PROT_WRITE) != 0);
    char byte;
    assert(read(device, &byte, 1) < 0 && write(device, "", 1) < 0);
}

int main(int argc, char **argv) {
    assert(argc == 2);
    strcmp(argv[1], "fill") == 0 ? fill() : check();
}
