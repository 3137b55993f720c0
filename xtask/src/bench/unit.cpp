// One of the many units of a program with much debug information. Each allocates and misses.
#include <map>
#include <regex>
#include <sstream>
#include <vector>

struct Record { long key; double value; char note[112]; };
static Record table[64];

static int run = [] {
    std::vector<Record> records(4096);
    std::map<std::string, Record> named;
    std::ostringstream text;
    for (auto &record : records) table[(&record - &records[0]) % 64].value += record.value;
    text << table[1].value;
    named[text.str()].key = std::regex_match(text.str(), std::regex("[0-9]+"));
    return named.size();
}();
