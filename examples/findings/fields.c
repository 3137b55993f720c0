// Adds up one field of large records, and so uses an eighth of each cache line that it fetches.

#include "common.h"

enum { ORDERS = 300000 };

struct Order {
    long id;
    double price;
    char note[112];
};

static APART double total_of_orders(const struct Order *orders) {
    double total = 0;
    for (int order = 0; order < ORDERS; order++) total += orders[order].price;
    return total;
}

static APART double total_of_prices(const double *prices) {
    double total = 0;
    for (int order = 0; order < ORDERS; order++) total += prices[order];
    return total;
}

int main(int argc, char **argv) {
    bool is_split = is_fixed(argc, argv);
    struct Order *orders = malloc(ORDERS * sizeof *orders);
    double *prices = malloc(ORDERS * sizeof *prices), total = 0;
    for (int order = 0; order < ORDERS; order++) {
        orders[order] = (struct Order){.id = order, .price = order % 100};
        if (is_split) prices[order] = order % 100;
    }
    for (int round = rounds(6); round > 0; round--, keep(orders))
        total += is_split ? total_of_prices(prices) : total_of_orders(orders);
    printf("%.0f\n", total);
}
