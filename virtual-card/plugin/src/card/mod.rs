//! The card's side of the stream: runs it through a machine, and sends what crosses the bus to the host.

mod causes;
mod output;
mod player;
mod simple;
mod timed;
mod view;
mod witness;

pub use simple::SimpleCard;
pub use timed::TimedCard;
