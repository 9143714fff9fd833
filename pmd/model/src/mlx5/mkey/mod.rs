//! Memory keys (mkeys), through which every WQE reaches its data.
//!
//! [`key`] is one mkey and [`table`] holds them all. [`create`] makes an mkey and [`umr`] changes
//! one. The data path reads and writes through [`translate`], which builds on [`access`] and
//! [`indirect`].

pub mod access;
pub mod create;
pub mod indirect;
pub mod key;
mod ordering;
pub mod table;
pub mod translate;
pub mod umr;
