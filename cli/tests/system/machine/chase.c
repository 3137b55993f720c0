// As many misses twice: along a list in random order, and along an array. Each has 16 MiB. The array
// is then read again, so that counts alone would call it the hotter one.

#include <hmtt.h>
#include <stdio.h>
#include <stdlib.h>

enum { COUNT = 1 << 18 };

struct node {
    struct node *next;
    long value, unused[6];
};

int main(void) {
    struct node *list = aligned_alloc(2 << 20, COUNT * sizeof *list);
    struct node *array = aligned_alloc(2 << 20, COUNT * sizeof *array);
    hmtt_name_range(list, COUNT * sizeof *list, "list");
    hmtt_name_range(array, COUNT * sizeof *array, "array");
    for (long i = 0; i < COUNT; i++) list[i].next = list + (i * 1664525 + 1013904223) % COUNT;
    for (long i = 0; i < COUNT; i++) array[i].value = i;

    struct node *node = list;
    hmtt_region_begin("chase");
    for (long i = 0; i < COUNT; i++) node = node->next;
    hmtt_region_end();
    long sum = node - list;
    for (int pass = 0; pass < 2; pass++) {
        hmtt_region_begin(pass ? "again" : "stream");
        for (long i = 0; i < COUNT; i++) sum += array[i].value;
        hmtt_region_end();
    }
    printf("%ld\n", sum);
}
