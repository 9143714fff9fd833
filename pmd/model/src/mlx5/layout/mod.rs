//! Where every field lies. Nothing here does I/O.

mod capabilities;
mod commands;
mod contexts;
mod descriptors;
mod queue_pairs;
mod registers;

pub use {capabilities::*, commands::*, contexts::*, descriptors::*, queue_pairs::*, registers::*};
