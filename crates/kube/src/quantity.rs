//! Amounts as Kubernetes writes them.

/// Suffixes, and their powers of 10.
#[rustfmt::skip]
const DECIMAL: [(&str, i32); 9] =
    [("n", -9), ("u", -6), ("m", -3), ("k", 3), ("M", 6), ("G", 9), ("T", 12), ("P", 15), ("E", 18)];
/// Suffixes, and their powers of 1,024.
const BINARY: [(&str, i32); 6] = [("Ki", 1), ("Mi", 2), ("Gi", 3), ("Ti", 4), ("Pi", 5), ("Ei", 6)];

/// A Kubernetes quantity such as `500m`, `1k` or `1e3`.
pub fn quantity(text: &str) -> Option<f64> {
    let scaled = |suffix: &str| text.strip_suffix(suffix)?.parse::<f64>().ok();
    let value = (DECIMAL
        .iter()
        .find_map(|(suffix, power)| format!("{}e{power}", scaled(suffix)?).parse().ok()))
    .or_else(|| {
        BINARY.iter().find_map(|(suffix, power)| Some(scaled(suffix)? * 1024f64.powi(*power)))
    })
    .or_else(|| text.parse().ok());
    value.filter(|value: &f64| value.is_finite() && *value >= 0.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_are_read_in_every_form_that_the_api_server_gives() {
        let read = ["300", "1k", "417m", "1e3", "2Ki", "1.5", "-1", "NaN", "k", ""].map(quantity);
        let expected = [
            Some(300.0),
            Some(1e3),
            Some(0.417),
            Some(1e3),
            Some(2048.0),
            Some(1.5),
            None,
            None,
            None,
            None,
        ];
        assert_eq!(read, expected);
    }

    #[test]
    fn every_suffix_is_read() {
        let decimal = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
        let expected = [1.5e-9, 1.5e-6, 1.5e-3, 1.5, 1.5e3, 1.5e6, 1.5e9, 1.5e12, 1.5e15, 1.5e18];
        assert_eq!(decimal.map(|suffix| quantity(&format!("1.5{suffix}"))), expected.map(Some));
        let binary = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
        let expected = [10, 20, 30, 40, 50, 60].map(|bits| Some((3u64 << bits) as f64));
        assert_eq!(binary.map(|suffix| quantity(&format!("3{suffix}"))), expected);
        let exponents = ["2E3", "2e+3", "2E-3", "2E", "E"].map(quantity);
        assert_eq!(exponents, [Some(2e3), Some(2e3), Some(2e-3), Some(2e18), None]);
    }

    #[test]
    fn fuzz_quantities() {
        ration_fuzz::text(&["500m", "1.5Gi", "1e3", "12k"], |text| {
            assert!(quantity(text).is_none_or(|value| value.is_finite() && value >= 0.0));
        });
    }
}
