// Each read_* function reads one field of what a container, or `new`, has allocated.
#include <cstdlib>
#include <deque>
#include <list>
#include <map>
#include <memory>
#include <unordered_map>
#include <vector>

#define READER extern "C" __attribute__((noinline)) long
constexpr long count = 16000;

struct Order { long id; double price; char note[96]; long quantity; long customer; };
struct Customer { char name[64]; long total; char rest[56]; };
struct Base { virtual ~Base() {} long shared = 1; char pad[48]; };
struct Derived : Base { char more[8]; long own = 2; char pad[48]; };
struct Counted { ~Counted() { asm(""); } long first = 0; long second = 0; char pad[48]; };

READER read_vector(const std::vector<Order> &orders) {
    double sum = 0;
    for (auto &order : orders)
        sum += order.price; // the line of read_vector
    return sum;
}

READER read_deque(const std::deque<Order> &orders) {
    long sum = 0;
    for (auto &order : orders) sum += order.quantity;
    return sum;
}

// These get their addresses from a vector, so that no link between nodes is read.
#define READ_TOTALS(name)                                      \
    READER name(const std::vector<Customer *> &customers) {    \
        long sum = sizeof #name;                               \
        for (auto customer : customers) sum += customer->total; \
        return sum;                                            \
    }
READ_TOTALS(read_map)
READ_TOTALS(read_hashed)
READ_TOTALS(read_list)
READ_TOTALS(read_shared)
READ_TOTALS(read_made_unique)

READER read_derived(const std::vector<Base *> &all) {
    long sum = 0;
    for (auto one : all) sum += static_cast<Derived *>(one)->own;
    return sum;
}

READER read_counted(const Counted *all) {
    long sum = 0;
    for (long i = 0; i < count; i++) sum += all[i].second;
    return sum;
}

int main() {
    std::vector<Order> orders;
    std::deque<Order> queue(count);
    std::map<long, Customer> sorted;
    std::unordered_map<long, Customer> hashed;
    std::list<Customer> list;
    std::vector<std::shared_ptr<Customer>> shared;
    std::vector<std::unique_ptr<Customer>> unique;
    std::vector<Customer *> of[5];
    std::vector<Base *> derived;
    Counted *counted = new Counted[count];
    for (long i = 0; i < count; i++) orders.push_back({i, 1.0 * i, {}, i, i}); // the site of read_vector
    for (long i = 0; i < count; i++) {
        of[0].push_back(&sorted[i]);
        of[1].push_back(&hashed[i]);
        of[2].push_back(&list.emplace_back());
        of[3].push_back(shared.emplace_back(std::make_shared<Customer>()).get());
        of[4].push_back(unique.emplace_back(std::make_unique<Customer>()).get());
        derived.push_back(new Derived);
    }
    long sum = 0;
    for (int pass = 0; pass < 3; pass++) {
        asm volatile("" : : : "memory");
        sum += read_vector(orders) + read_deque(queue) + read_derived(derived) + read_counted(counted);
        sum += read_map(of[0]) + read_hashed(of[1]) + read_list(of[2]);
        sum += read_shared(of[3]) + read_made_unique(of[4]);
    }
    _Exit(sum == 1);
}
