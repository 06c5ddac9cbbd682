//! Amounts as Kubernetes writes them.

/// A Kubernetes quantity such as `500m`, `1k` or `1e3`.
pub fn quantity(text: &str) -> Option<f64> {
    let decimal = [("n", -9), ("u", -6), ("m", -3), ("k", 3), ("M", 6), ("G", 9), ("T", 12)];
    let binary = [("Ki", 1), ("Mi", 2), ("Gi", 3), ("Ti", 4)];
    let scaled = |suffix: &str| text.strip_suffix(suffix)?.parse::<f64>().ok();
    let value = (decimal
        .iter()
        .find_map(|(suffix, power)| format!("{}e{power}", scaled(suffix)?).parse().ok()))
    .or_else(|| {
        binary.iter().find_map(|(suffix, power)| Some(scaled(suffix)? * 1024f64.powi(*power)))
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
    fn fuzz_quantities() {
        ration_fuzz::text(&["500m", "1.5Gi", "1e3", "12k"], |text| {
            assert!(quantity(text).is_none_or(|value| value.is_finite() && value >= 0.0));
        });
    }
}
