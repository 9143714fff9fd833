//! Parses times and amounts with units, as `--vdev` keys and the tools' options take them.

use std::time::Duration;

/// Reads a decimal number that is followed by one of `units`, and scales it to a whole number.
fn scaled(text: &str, units: &[(&str, f64)]) -> Option<u64> {
    let digits = text.find(|c: char| !c.is_ascii_digit() && c != '.');
    let (number, unit) = text.split_at(digits.unwrap_or(text.len()));
    let (_, scale) = units.iter().find(|(name, _)| *name == unit)?;
    Some((number.parse::<f64>().ok()? * scale).round() as u64)
}

/// Parses a time with its unit, such as `800ns`, `50us`, `2.5ms` or `1s`.
pub fn parse_time(text: &str) -> Option<Duration> {
    let units = [
        ("ns", 1.0),
        ("us", 1e3),
        ("µs", 1e3),
        ("ms", 1e6),
        ("s", 1e9),
    ];
    scaled(text, &units).map(Duration::from_nanos)
}

/// Parses a number such as `2000`, `100k`, `1.5M` or `10G`. One that is too large saturates.
pub fn parse_amount(text: &str) -> Option<u64> {
    let units = [("", 1.0), ("k", 1e3), ("K", 1e3), ("M", 1e6), ("G", 1e9)];
    // "1.500" is as likely a thousand and a half as a fraction.
    let fraction = text.contains('.') && text.ends_with(|c: char| c.is_ascii_digit());
    scaled(text, &units).filter(|_| !fraction)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_scale_and_the_rest_is_refused() {
        assert_eq!(parse_time("2.5ms"), Some(Duration::from_micros(2500)));
        assert_eq!(parse_time("50µs"), parse_time("50000ns"));
        assert_eq!(parse_amount("1.5M"), Some(1_500_000));
        assert_eq!(parse_amount("100k"), parse_amount("100000"));
        for wrong in ["", "50", "us", "-1ms", "1e3ms", "1..2s", "1 ms", "infs"] {
            assert_eq!(parse_time(wrong), None, "{wrong}");
        }
        for wrong in ["", "k", "1m", "1.500", "-1", "1e6", "nan", "1kk"] {
            assert_eq!(parse_amount(wrong), None, "{wrong}");
        }
    }
}
