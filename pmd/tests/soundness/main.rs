//! Whatever safe code does with the library's values, no card touches memory that is not its own.

mod fork;
mod orders;
mod panics;
mod set;
mod strays;
