//! TODO

pub mod access;
pub mod create;
pub mod indirect;
pub mod key;
pub mod table;
pub mod translate;
pub mod umr;
