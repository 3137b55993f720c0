// Makes and frees objects through an allocator's own functions. Prints how many of SIZE there were.
#include "common.h"

static int made;

static void *new(void *object) {
    assert(object != NULL);
    made++;
    return keep(object);
}

void cfree(void *), *reallocf(void *, size_t);

#if defined JEMALLOC
#include <jemalloc/jemalloc.h>

__attribute__((noinline)) static void use(void) {
    dallocx(new(mallocx(SIZE, MALLOCX_ZERO)), 0);
    sdallocx(new(rallocx(mallocx(10, 0), SIZE, 0)), SIZE, 0);
    void *object = mallocx(SIZE - 1, 0);
    assert(xallocx(object, SIZE, 0, 0) >= SIZE);
    free(new(object));
    object = new(malloc(SIZE));
    assert(rallocx(object, (size_t)1 << 60, 0) == NULL);
    dallocx(object, 0);
    void *(*found)(size_t, int) = dlsym(RTLD_DEFAULT, "mallocx");
    free(new(found(SIZE, 0)));
}
#elif defined MIMALLOC
#include <mimalloc.h>

__attribute__((noinline)) static void use(void) {
    char text[SIZE] = {0};
    void *object;
    mi_free(new(mi_malloc(SIZE)));
    mi_free(new(mi_calloc(1, SIZE)));
    mi_free_size(new(mi_zalloc_aligned(SIZE, 64)), SIZE);
    free(new(mi_heap_malloc(mi_heap_get_default(), SIZE)));
    mi_free(new(mi_reallocn(mi_malloc(10), SIZE, 1)));
    mi_free(new(mi_strdup(memset(text, 'x', SIZE - 1))));
    assert(mi_posix_memalign(&object, 64, SIZE) == 0);
    mi_free(new(object));
    mi_free(new(malloc(SIZE)));
    cfree(new(reallocf(malloc(10), SIZE)));
    free(new(reallocarray(malloc(10), 1, SIZE)));
    assert(reallocf(new(malloc(SIZE)), (size_t)1 << 60) == NULL);
}
#else
void *tc_malloc(size_t), *tc_realloc(void *, size_t), *tc_memalign(size_t, size_t), *tc_new(size_t);
void tc_free(void *), tc_delete(void *);

__attribute__((noinline)) static void use(void) {
    static void *(*volatile stored)(size_t) = tc_malloc;
    tc_free(new(tc_malloc(SIZE)));
    free(new(stored(SIZE)));
    tc_free(new(tc_realloc(malloc(10), SIZE)));
    tc_free(new(tc_memalign(64, SIZE)));
    tc_delete(new(tc_new(SIZE)));
    cfree(new(malloc(SIZE)));
}
#endif

void run(void) {
    for (int i = 0; i < 100; i++) use();
    printf("%d\n", made);
}

int main(void) { run(); }
