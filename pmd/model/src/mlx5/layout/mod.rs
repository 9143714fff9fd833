//! Where every field lies. Nothing here does I/O.

mod capabilities;
mod commands;
mod contexts;
mod descriptors;
mod registers;

pub use {capabilities::*, commands::*, contexts::*, descriptors::*, registers::*};
