//! Times, sizes and users, as people write them.

use std::time::Duration;

use bytesize::Unit;
use ration_policy::parse_time;
use serde::{Deserialize, Deserializer, de};

pub(super) fn time<'de, D: Deserializer<'de>, T: From<Duration>>(text: D) -> Result<T, D::Error> {
    parse_time(&String::deserialize(text)?).map(T::from).map_err(de::Error::custom)
}

pub(super) fn size<'de, D: Deserializer<'de>, T: From<u64>>(text: D) -> Result<T, D::Error> {
    parse_size(&String::deserialize(text)?).map(T::from).map_err(de::Error::custom)
}

/// A user or a group, whose number needs no quotes.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a name or a number")]
enum Name {
    Text(String),
    Number(u32),
}

impl From<Name> for String {
    fn from(name: Name) -> Self {
        match name {
            Name::Text(text) => text,
            Name::Number(number) => number.to_string(),
        }
    }
}

pub(super) fn name<'de, D: Deserializer<'de>>(text: D) -> Result<Option<String>, D::Error> {
    Name::deserialize(text).map(|name| Some(name.into()))
}

pub(super) fn names<'de, D: Deserializer<'de>>(list: D) -> Result<Vec<String>, D::Error> {
    Ok(Vec::<Name>::deserialize(list)?.into_iter().map(String::from).collect())
}

/// A size such as `8GiB`, `8Gi` or `8G`, which is 8,000,000,000. A bare number is bytes.
#[allow(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the range is checked")]
pub fn parse_size(text: &str) -> Result<u64, String> {
    let text = text.trim();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    // `ByteSize` would refuse a sign, and round some fractions to another byte than earlier releases.
    let unit = if unit.is_empty() { Some(Unit::Byte) } else { unit.parse().ok() };
    let number = number.trim().parse::<f64>().ok();
    let bytes = number.zip(unit).map(|(number, unit)| number * unit.bytes() as f64);
    let sensible = bytes.filter(|bytes| (1e6..=1e15).contains(bytes));
    sensible
        .map(|bytes| bytes as u64)
        .ok_or_else(|| "expected a size of at least 1MB, such as 512MiB or 8G".to_owned())
}
