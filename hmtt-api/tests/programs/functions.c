// To be built with -finstrument-functions.
static int leaf(int n) { return n + 1; }
static int branch(int n) { return leaf(n) + leaf(n); }
int main(void) { return branch(1) != 4; }
