//! The card's side of the stream: runs it through a machine, and sends what crosses the bus to the host.

mod output;
mod player;
mod simple;
mod store_times;
mod timed;
mod truth;
mod view;

pub use simple::SimpleCard;
pub use timed::TimedCard;
