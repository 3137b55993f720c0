//! Aligns the two streams and gives each access its owner.
