// An order book: a vector of wide structs of which one field is scanned, two maps and two large tables.
#include <cstdio>
#include <map>
#include <unordered_map>
#include <vector>

struct Order { long id; double price; char note[96]; long qty; long customer; };
struct Customer { long total; char name[56]; };
static long histogram[1 << 21];
static long lookup[1 << 21];
static unsigned long seed = 1;
static unsigned long next() { return (seed = seed * 6364136223846793005UL + 1442695040888963407UL) >> 33; }
__attribute__((noinline)) double sum_prices(const std::vector<Order> &orders) {
    double sum = 0;
    for (auto &order : orders)
        sum += order.price;
    return sum;
}
__attribute__((noinline)) long sum_quantities(const std::vector<Order> &orders) {
    long sum = 0;
    for (auto &order : orders) sum += order.qty;
    return sum;
}
__attribute__((noinline)) long on_stack() {
    volatile char scratch[6 << 20];
    long sum = 0;
    for (int i = 0; i < 6 << 20; i += 64) scratch[i] = i;
    for (int i = 0; i < 6 << 20; i += 64) sum += scratch[i];
    return sum;
}
int main() {
    std::vector<Order> orders;
    std::map<long, Customer> customers;
    std::unordered_map<long, long> index;
    for (long i = 0; i < 200000; i++) orders.push_back({i, 1.0 * i, {}, i % 7, (long)(next() % 100000)});
    for (long i = 0; i < 100000; i++) customers[next() % 1000000].total = i;
    for (long i = 0; i < 100000; i++) index[next()] = i;
    double sum = 0;
    for (int pass = 0; pass < 10; pass++) sum += sum_prices(orders), orders[pass].price++;
    for (int pass = 0; pass < 2; pass++) sum += sum_quantities(orders), orders[pass].qty++;
    for (int i = 0; i < 200000; i++) sum += customers.count(next() % 1000000);
    for (int i = 0; i < 200000; i++) sum += index.count(next());
    for (int i = 0; i < 1000000; i++) histogram[next() % (1 << 21)]++;
    for (int i = 0; i < 1 << 21; i++) lookup[i] = histogram[i] + i;
    sum += on_stack() + lookup[next() % 1000];
    printf("%g\n", sum);
}
