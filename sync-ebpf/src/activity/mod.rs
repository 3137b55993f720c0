//! What threads and devices do with their memory: futexes, DMA, the heap, and drivers' own marks.

pub mod caller;
mod dma;
mod driver;
mod futex;
mod heap;
