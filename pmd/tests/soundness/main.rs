//! Whatever safe code does with the library's values, no card touches memory that is not its own.

mod busy_card;
mod drop_orders;
mod fork;
mod misplaced;
mod panics;
