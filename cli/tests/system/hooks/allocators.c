// Calls the own entry points of one allocator, and prints each object's start and end as heap.c does.
#define _GNU_SOURCE
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define born(call, size) ({ void *it = call; printf("object %d %lu %d\n", gettid(), (uintptr_t)it, size); it; })
#define dying(object) ({ void *it = object; printf("object %d %lu 0\n", gettid(), (uintptr_t)it); it; })

#if defined JEMALLOC
#include <jemalloc/jemalloc.h>
#elif defined MIMALLOC
#include <mimalloc.h>
#elif defined TCMALLOC
void *tc_malloc(size_t), *tc_calloc(size_t, size_t), *tc_realloc(void *, size_t), *tc_new(size_t);
void *tc_memalign(size_t, size_t), *tc_malloc_skip_new_handler(size_t);
void tc_free(void *), tc_free_sized(void *, size_t), tc_delete(void *), cfree(void *);
#endif

__attribute__((noipa)) static void allocate_all(void) {
    free(dying(born(malloc(1000), 1000)));
#if defined JEMALLOC
    dallocx(dying(born(mallocx(1001, MALLOCX_ZERO), 1001)), 0);
    void *object = born(rallocx(dying(born(mallocx(1002, 0), 1002)), 70000, 0), 70000);
    if (xallocx(dying(object), 70001, 0, 0) < 70001) abort();
    if (xallocx(born(object, 70001), 1ul << 46, 0, 0) >= 1ul << 46) abort();
    sdallocx(dying(object), 70001, 0);
#elif defined MIMALLOC
    mi_free(dying(born(mi_malloc(1001), 1001)));
    mi_free_size(dying(born(mi_zalloc_small(102), 102)), 102);
    mi_free_aligned(dying(born(mi_calloc_aligned(3, 334, 256), 1002)), 256);
    mi_free(dying(born(mi_reallocn(dying(born(mi_mallocn(5, 7), 35)), 100, 70), 7000)));
    free(dying(born(reallocarray(dying(born(mi_new_n(4, 251), 1004)), 100, 80), 8000)));
    mi_free(dying(born(mi_strdup("seven.."), 8)));
    char text[200] = {[0 ... 198] = 'x'};
    for (int length = 62; length < 200; length += 1 + length / 127 * 72)
        mi_free(dying(born(mi_strndup(text, length), length + 1)));
    mi_heap_t *heap = mi_heap_new();
    void *object = born(mi_heap_calloc(heap, 3, 335), 1005);
    object = born(mi_heap_realloc(heap, dying(object), 9000), 9000);
    mi_free(dying(born(mi_heap_recalloc(heap, dying(object), 100, 200), 20000)));
#elif defined TCMALLOC
    tc_free(dying(born(tc_malloc(1001), 1001)));
    tc_free_sized(dying(born(tc_realloc(dying(born(tc_calloc(3, 334), 1002)), 70000), 70000)), 70000);
    cfree(dying(born(tc_memalign(256, 1003), 1003)));
    tc_delete(dying(born(tc_new(1 << 22), 1 << 22)));
    tc_free(dying(born(tc_malloc_skip_new_handler(1004), 1004)));
#endif
}

int main(void) { allocate_all(); }
