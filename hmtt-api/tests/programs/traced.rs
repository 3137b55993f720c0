//! Has its allocator wrapped, and fills a vector inside nested regions.

#[global_allocator]
static ALLOCATOR: hmtt_api::Traced = hmtt_api::Traced(std::alloc::System);

#[inline(never)]
fn load() -> Vec<u64> {
    let _region = hmtt_api::region("inner");
    (0..1000).map(std::hint::black_box).collect()
}

fn main() {
    let _region = hmtt_api::region("outer");
    let table = load();
    hmtt_api::name(&table[..], "table");
}
