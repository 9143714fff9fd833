//! Reads the public dumps of real cards with which tests compare the profiles.

use std::path::Path;

/// Reads a file of `real-cards` in the reference data.
pub fn text(name: &str) -> String {
    let folder = std::env::var_os("MLX_PMD_REFERENCE_DATA")
        .expect("MLX_PMD_REFERENCE_DATA must name the folder of reference data");
    let path = Path::new(&folder).join("real-cards").join(name);
    std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

/// Reads a file whose lines are comments, or an offset and bytes in hexadecimal.
pub fn bytes(name: &str) -> Vec<u8> {
    let text = text(name);
    let rows = text.lines().filter(|line| !line.starts_with('#'));
    rows.flat_map(|row| row.split_whitespace().skip(1))
        .map(|byte| u8::from_str_radix(byte, 16).unwrap())
        .collect()
}

/// Parses a decimal number, or a hexadecimal one after `0x`.
pub fn number(text: &str) -> u64 {
    match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).unwrap(),
        None => text.parse().unwrap(),
    }
}
