// Each read_* function reads one field, whose name follows from offsetof. So does each way of getting
// the memory. Every pass goes through far more than the cache holds.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define COUNT 16000
#define READER __attribute__((noinline)) long

struct point { double x, y, z; };
struct body { long id; struct point position; char name[32]; long mass; };
typedef struct { int key; int flags; long value; char pad[112]; } entry;
struct node { char label[72]; struct node *next; long weight; };
struct cell { long before; long wanted; char after[48]; };
struct packet { long length; long checksum; char payload[]; };
struct header { long magic; long size; };
struct table { long count; struct slot { long hash; long hits; char pad[48]; } *slots; };
union either { long whole; double real; };
struct tagged { long tag; union either as; char pad[48]; };

static struct body bodies[COUNT];
static entry *entries;
static long plain[8 * COUNT];

// The compiler knows nothing of what comes out.
static void *hide(void *pointer) {
    __asm__ volatile("" : "+r"(pointer) : : "memory");
    return pointer;
}

__attribute__((noinline)) static void *take(size_t size) {
    void *memory = calloc(1, size);
    if (!memory) abort();
    return memory;
}

READER read_global(void) {
    long sum = 0;
    for (int i = 0; i < COUNT; i++) sum += bodies[i].position.y;
    return sum;
}

READER read_plain(void) {
    long sum = 0;
    for (int i = 0; i < 8 * COUNT; i += 8) sum += plain[i];
    return sum;
}

READER read_typedef(void) {
    long sum = 0;
    for (int i = 0; i < COUNT; i++) sum += entries[i].flags;
    return sum;
}

READER read_list(struct node *node) {
    long count = 0;
    for (; node; node = node->next) count++;
    return count;
}

#define READ_CELLS(name)                                        \
    READER name(struct cell *cells) {                           \
        long sum = sizeof #name;                                \
        for (int i = 0; i < COUNT; i++) sum += cells[i].wanted; \
        return sum;                                             \
    }
READ_CELLS(read_wrapped)
READ_CELLS(read_memaligned)
READ_CELLS(read_mapped)

READER read_member(struct table *table) {
    long sum = 0;
    for (long i = 0; i < table->count; i++) sum += table->slots[i].hits;
    return sum;
}

READER read_flexible(struct packet *packet) {
    long sum = 0;
    for (long i = 64; i < packet->length; i += 64) sum += packet->payload[i];
    return sum;
}

READER read_union(struct tagged *all) {
    long sum = 0;
    for (int i = 0; i < COUNT; i++) sum += all[i].as.whole;
    return sum;
}

// A pool hands these out, so only the instruction knows their type.
READER read_pooled(struct node *node) {
    long count = 1;
    for (; node; node = node->next) count += 2;
    return count;
}

// These bytes follow a header, and are none of its members.
READER read_payload(const char *bytes, long size) {
    long sum = 0;
    for (long i = 64; i < size; i += 64) sum += bytes[i];
    return sum;
}

__attribute__((noinline)) static struct header *with_header(long size) {
    struct header *header = malloc(sizeof *header + size);
    header->size = size;
    return header;
}

int main(int argc, char **argv) {
    long sum = 0, size = 64L * COUNT * argc;
    entries = calloc(COUNT, sizeof *entries);
    struct node *list = NULL, *pooled = NULL;
    for (int i = 0; i < COUNT; i++) {
        struct node *node = malloc(sizeof *node);
        node->next = list;
        list = node;
    }
    char *pool = hide(malloc(COUNT * sizeof *pooled));
    for (int i = 0; i < COUNT; i++, pool += sizeof *pooled) {
        ((struct node *)pool)->next = pooled;
        pooled = (struct node *)pool;
    }
    struct cell *wrapped = take(COUNT * sizeof *wrapped);
    struct cell *aligned;
    if (posix_memalign((void **)&aligned, 64, COUNT * sizeof *aligned)) return 1;
    struct cell *mapped = mmap(NULL, COUNT * sizeof *mapped, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct table *table = hide(malloc(sizeof *table));
    table->count = COUNT;
    table->slots = malloc(COUNT * sizeof *table->slots);
    struct packet *packet = malloc(sizeof *packet + size);
    packet->length = size;
    struct tagged *tagged = malloc(COUNT * sizeof *tagged);
    struct header *header = with_header(size);

    memset(bodies, argc, sizeof bodies);
    memset(plain, argc, sizeof plain);
    memset(entries, argc, COUNT * sizeof *entries);
    memset(wrapped, argc, COUNT * sizeof *wrapped);
    memset(aligned, argc, COUNT * sizeof *aligned);
    memset(mapped, argc, COUNT * sizeof *mapped);
    memset(table->slots, argc, COUNT * sizeof *table->slots);
    memset(packet->payload, argc, size);
    memset(tagged, argc, COUNT * sizeof *tagged);
    memset(hide(header + 1), argc, size);
    for (int pass = 0; pass < 2; pass++) {
        hide(argv);
        sum += read_global() + read_plain() + read_typedef() + read_list(list) + read_pooled(pooled);
        sum += read_wrapped(wrapped) + read_memaligned(aligned) + read_mapped(mapped);
        sum += read_member(table) + read_flexible(packet) + read_union(tagged);
        sum += read_payload(hide(header + 1), size);
    }
    return sum == 1;
}
