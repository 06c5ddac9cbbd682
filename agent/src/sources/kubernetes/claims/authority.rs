//! Letting kubelet's plugin manager in. It sends the socket's path as HTTP/2's `:authority`, for which
//! the server would reset the stream, so that header is overwritten on its way.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream};
use tokio::net::UnixStream;

const PREFACE_BYTES: usize = 24;
const HEADERS_FRAME: u8 = 1;
/// A header whose name is HPACK's first, and whose value follows and is to be remembered.
const AUTHORITY: u8 = 0x41;

/// A connection's later requests refer to this one's value. The new one is no longer than the old,
/// so the two ends' tables stay in step.
fn overwrite(mut block: &mut [u8]) -> Option<()> {
    loop {
        let (&mut kind, rest) = block.split_first_mut()?;
        block = rest;
        // Only a header with a value of its own has more than one byte, among those that come first.
        if kind & 0xc0 != 0x40 {
            continue;
        }
        let (head, rest) = block.split_first_mut()?;
        let length = Some(*head & 0x7f).filter(|length| *length < 0x7f)?;
        let (value, rest) = rest.split_at_mut_checked(length.into())?;
        if kind == AUTHORITY {
            *head = length;
            value.fill(b'a');
            return Some(());
        }
        block = rest;
    }
}

async fn relay(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
) -> io::Result<u64> {
    tokio::io::copy(&mut (&mut from).take(PREFACE_BYTES as u64), &mut to).await?;
    let mut head = [0; 9];
    while head[3] != HEADERS_FRAME {
        from.read_exact(&mut head).await?;
        let mut payload = vec![0; u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize];
        from.read_exact(&mut payload).await?;
        if head[3] == HEADERS_FRAME {
            overwrite(&mut payload);
        }
        to.write_all(&[&head[..], &payload].concat()).await?;
    }
    tokio::io::copy(&mut from, &mut to).await
}

/// The server's end of a connection from kubelet.
pub(super) fn mended(kubelet: UnixStream) -> DuplexStream {
    let (near, far) = tokio::io::duplex(1 << 14);
    tokio::spawn(async move {
        let ((requests, mut back), (mut answers, on)) =
            (kubelet.into_split(), tokio::io::split(near));
        tokio::select! {
            _ = relay(requests, on) => {}
            _ = tokio::io::copy(&mut answers, &mut back) => {}
        }
    });
    far
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_authority_is_overwritten_and_a_cut_block_is_left() {
        let sent = *b"\x83\x86\x45\x02\x41\x01\x41\x83xyz\x5f\x01q";
        let mut block = sent;
        overwrite(&mut block).unwrap();
        assert_eq!(&block, b"\x83\x86\x45\x02\x41\x01\x41\x03aaa\x5f\x01q");
        assert!((0..11).all(|length| overwrite(&mut sent.to_vec()[..length]).is_none()));
    }
}
