//! Times as users write them, such as `100ms` or `1m 30s`.

use std::time::Duration;

/// No sensible time is longer to write, and humantime panics on some that are.
const LONGEST_TEXT: usize = 24;

/// Reads a time with its unit.
pub fn parse_time(text: &str) -> Result<Duration, String> {
    let parsed = (text.len() <= LONGEST_TEXT).then(|| humantime::parse_duration(text).ok());
    parsed.flatten().ok_or_else(|| "expected a time such as 100ms, 30s or 5m".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_needs_its_unit_and_cannot_overflow() {
        let read = ["100ms", "1m 30s"].map(parse_time);
        assert_eq!(read, [100, 90_000].map(|ms| Ok(Duration::from_millis(ms))));
        for text in ["", "30", "-1s", "18446744073709551615s 1000000000ns"] {
            assert!(parse_time(text).is_err(), "{text}");
        }
    }
}
