//! A GPU's identity. Ordinals differ between processes, so nothing is keyed by them.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

/// A GPU's UUID, printed as NVML prints it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Uuid(u128);

impl Uuid {
    /// From the bytes that CUDA gives.
    pub fn from_bytes(bytes: [u8; 16]) -> Self {
        Self(u128::from_be_bytes(bytes))
    }

    /// From `GPU-xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx`.
    pub fn parse(text: &str) -> Option<Self> {
        let digits = text.strip_prefix("GPU-")?.replace('-', "");
        let uuid = Self(u128::from_str_radix(&digits, 16).ok()?);
        uuid.to_string().eq_ignore_ascii_case(text).then_some(uuid)
    }

    #[allow(clippy::cast_possible_truncation, reason = "takes the low half")]
    pub(crate) fn halves(self) -> [u64; 2] {
        [(self.0 >> 64) as u64, self.0 as u64]
    }

    /// Never zero.
    fn digest(self) -> u64 {
        let [high, low] = self.halves();
        (high.wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ low).max(1)
    }
}

impl fmt::Display for Uuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hex = format!("{:032x}", self.0);
        write!(
            f,
            "GPU-{}-{}-{}-{}-{}",
            &hex[..8],
            &hex[8..12],
            &hex[12..16],
            &hex[16..20],
            &hex[20..]
        )
    }
}

/// Names the GPU of one row in a page. It takes no lock, so a writer may die at any point.
#[repr(C)]
pub(crate) struct UuidCell {
    digest: AtomicU64,
    halves: [AtomicU64; 2],
}

impl UuidCell {
    /// Whether the row was free, or already this GPU's.
    pub(crate) fn claim(&self, uuid: Uuid) -> bool {
        let ours = self
            .digest
            .compare_exchange(0, uuid.digest(), SeqCst, SeqCst)
            .err()
            .is_none_or(|d| d == uuid.digest());
        if ours {
            for (cell, half) in self.halves.iter().zip(uuid.halves()) {
                cell.store(half, SeqCst);
            }
        }
        ours
    }

    /// `None` while the row is free or half written.
    pub(crate) fn get(&self) -> Option<Uuid> {
        let [high, low] = self.halves.each_ref().map(|half| u128::from(half.load(SeqCst)));
        Some(Uuid(high << 64 | low)).filter(|uuid| uuid.digest() == self.digest.load(SeqCst))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_nvmls_spelling_parses() {
        let text = "GPU-00010203-0405-0607-0809-0a0b0c0d0e0f";
        let uuid = Uuid::from_bytes([0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15]);
        assert_eq!(uuid.to_string(), text);
        assert_eq!(Uuid::parse(text), Some(uuid));
        for bad in [
            "",
            "GPU-",
            "GPU-1",
            "GPU-é",
            &text[4..],
            &text.replace("-0a", "0a"),
            &format!("{text}0"),
        ] {
            assert_eq!(Uuid::parse(bad), None, "{bad}");
        }
    }

    #[test]
    fn fuzz_uuids() {
        ration_fuzz::text(&[&Uuid::from_bytes([0x5a; 16]).to_string()], |text| {
            assert!(
                Uuid::parse(text).is_none_or(|uuid| uuid.to_string().eq_ignore_ascii_case(text))
            );
        });
    }
}
