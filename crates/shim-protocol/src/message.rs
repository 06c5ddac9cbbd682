//! What goes over the socket. These layouts are the same in every version, so that any two versions can
//! tell that they differ.
//!
//! The shim sends a hello and gets one reply. After a welcome, every byte from the shim means "look at my
//! claims", and the agent sends nothing more.

const MAGIC: [u8; 4] = *b"RTSH";

/// The length of a hello.
pub const HELLO_LEN: usize = 8;
/// The length of a reply.
pub const REPLY_LEN: usize = 8;

/// The first message of a shim that speaks `version`.
pub fn hello(version: u32) -> [u8; HELLO_LEN] {
    let ([a, b, c, d], [e, f, g, h]) = (MAGIC, version.to_le_bytes());
    [a, b, c, d, e, f, g, h]
}

/// The version in a hello, if the bytes are one.
pub fn parse_hello(bytes: &[u8]) -> Option<u32> {
    Some(u32::from_le_bytes(bytes.strip_prefix(&MAGIC)?.try_into().ok()?))
}

/// The agent's answer to a hello.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply {
    /// Comes with the descriptors of the control page and the usage page.
    Welcome {
        /// The process's place in each account.
        slot: u32,
    },
    /// The agent does not speak the shim's version.
    WrongVersion {
        /// The version that it does speak.
        agent: u32,
    },
}

impl Reply {
    /// The bytes to send.
    pub fn encode(self) -> [u8; REPLY_LEN] {
        let (kind, value) = match self {
            Self::Welcome { slot } => (1, slot),
            Self::WrongVersion { agent } => (2, agent),
        };
        (kind | u64::from(value) << 32).to_le_bytes()
    }

    /// The reply in `bytes`, if they are one.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (kind, value) = bytes.split_first_chunk()?;
        let value = u32::from_le_bytes(value.try_into().ok()?);
        match u32::from_le_bytes(*kind) {
            1 => Some(Self::Welcome { slot: value }),
            2 => Some(Self::WrongVersion { agent: value }),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_messages() {
        ration_fuzz::bytes(&[&hello(1), &Reply::Welcome { slot: 3 }.encode()], |bytes| {
            assert!(parse_hello(bytes).is_none_or(|version| hello(version) == bytes));
            assert!(Reply::parse(bytes).is_none_or(|reply| reply.encode() == bytes));
        });
    }
}
