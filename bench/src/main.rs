//! Benchmarks for the driver.

fn main() {}
