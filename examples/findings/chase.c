// Follows a list whose nodes lie scattered, so that each miss has to wait for the one before.

#include "common.h"

enum { NODES = 1500000 };

struct Node {
    struct Node *next;
    long value;
};

static APART long sum_of_list(const struct Node *first) {
    long sum = first->value;
    for (const struct Node *node = first->next; node != first; node = node->next) sum += node->value;
    return sum;
}

static APART long sum_of_array(const long *values) {
    long sum = 0;
    for (int number = 0; number < NODES; number++) sum += values[number];
    return sum;
}

// Puts the nodes in a random order that makes one ring.
static void link_at_random(struct Node *nodes) {
    uint64_t random = 1;
    for (int number = 0; number < NODES; number++) nodes[number] = (struct Node){&nodes[number], number};
    for (int number = NODES - 1; number > 0; number--) {
        struct Node *other = &nodes[next_random(&random) % number], *next = other->next;
        other->next = nodes[number].next;
        nodes[number].next = next;
    }
}

int main(int argc, char **argv) {
    long sum = 0;
    if (is_fixed(argc, argv)) {
        long *values = malloc(NODES * sizeof *values);
        for (int number = 0; number < NODES; number++) values[number] = number;
        for (int round = rounds(1); round > 0; round--, keep(values)) sum += sum_of_array(values);
    } else {
        struct Node *nodes = malloc(NODES * sizeof *nodes);
        link_at_random(nodes);
        for (int round = rounds(1); round > 0; round--, keep(nodes)) sum += sum_of_list(nodes);
    }
    printf("%ld\n", sum);
}
