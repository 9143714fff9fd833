//! TODO

pub mod commands;
pub mod queue;
pub mod registers;
