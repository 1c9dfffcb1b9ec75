//! TCP's checksum (RFC 9293, section 3.1), taken in aligned loads of 16 bytes.
//!
//! Under `asan` each load costs a look at the shadow, and an unaligned one two. smoltcp's own
//! checksum loads two bytes at a time.

use smoltcp::wire::{IpProtocol, Ipv4Packet, TcpPacket};
use zerocopy::FromBytes;

use crate::link::Summing;

const WORD_BYTES: usize = size_of::<u128>();

/// Whether the segment in `packet` has the right checksum.
pub(super) fn is_right(packet: &Ipv4Packet<&[u8]>) -> bool {
    of_segment(packet) == Some(u16::MAX)
}

/// Gives its checksum to the segment in an IP packet, if there is one.
pub(super) fn fill(packet: &mut [u8], summing: Summing) -> Option<()> {
    let whole = Ipv4Packet::new_checked(&*packet).ok()?;
    let held = TcpPacket::new_checked(whole.payload()).ok()?.checksum();
    let checksum = match summing {
        _ if whole.next_header() != IpProtocol::Tcp => return None,
        // What the field held is in the sum. Adding its complement takes it out.
        Summing::Whole => !fold(u128::from(of_segment(&whole)?) + u128::from(!held)),
        Summing::PseudoHeader => fold(of_pseudo_header(&whole)),
        Summing::Nothing => return None,
    };
    TcpPacket::new_unchecked(Ipv4Packet::new_unchecked(packet).payload_mut())
        .set_checksum(checksum);
    Some(())
}

fn of_pseudo_header(packet: &Ipv4Packet<&[u8]>) -> u128 {
    let parts = [
        packet.src_addr().to_bits(),
        packet.dst_addr().to_bits(),
        u8::from(IpProtocol::Tcp).into(),
        packet.payload().len() as u32,
    ];
    parts.into_iter().map(u128::from).sum()
}

/// The sum of a segment and its pseudo-header.
fn of_segment(packet: &Ipv4Packet<&[u8]>) -> Option<u16> {
    Some(fold(of_pseudo_header(packet) + u128::from(sum(packet.payload())?)))
}

/// The one's complement sum of big-endian pairs. `None` for less than a word, which no segment is.
///
/// RFC 1071, section 2: such a sum may be taken in wider words, and in either order of bytes.
fn sum(bytes: &[u8]) -> Option<u16> {
    let (first, last) = (bytes.first_chunk::<WORD_BYTES>()?, bytes.last_chunk::<WORD_BYTES>()?);
    let head_bytes = bytes.as_ptr().addr().wrapping_neg() % WORD_BYTES;
    let (words, tail) = <[u128]>::ref_from_prefix(&bytes[head_bytes..]).ok()?;

    // Each ragged end is shifted to where it lies in its aligned word.
    let unused_bits = |used_bytes: usize| 8 * (WORD_BYTES - used_bytes) as u32;
    let head = u128::from_le_bytes(*first).unbounded_shl(unused_bits(head_bytes));
    let tail = u128::from_le_bytes(*last).unbounded_shr(unused_bits(tail.len()));
    let add = |(total, carries): (u128, u64), word: u128| {
        let (total, carry) = total.overflowing_add(word);
        (total, carries + u64::from(carry))
    };
    let (total, carries) = words.iter().copied().map(u128::from_le).fold(add((head, 0), tail), add);

    let sum = fold(u128::from(fold(total)) + u128::from(carries));
    Some(if head_bytes.is_multiple_of(2) { sum.swap_bytes() } else { sum })
}

/// Adds the halves of `wide` with an end-around carry, until 16 bits are left.
fn fold(wide: u128) -> u16 {
    let (sum, carry) = (wide as u64).overflowing_add((wide >> 64) as u64);
    let wide = sum + u64::from(carry);
    let (sum, carry) = (wide as u32).overflowing_add((wide >> 32) as u32);
    let wide = sum + u32::from(carry);
    let (sum, carry) = (wide as u16).overflowing_add((wide >> 16) as u16);
    sum + u16::from(carry)
}

#[cfg(test)]
mod tests {
    use std::vec;

    use proptest::collection::vec as vector;
    use proptest::prelude::*;
    use smoltcp::wire::{IPV4_HEADER_LEN, TCP_HEADER_LEN};

    use super::*;

    const HEADERS_BYTES: usize = IPV4_HEADER_LEN + TCP_HEADER_LEN;

    /// Bytes of all ones make the most carries, and zeros the fewest.
    fn packets() -> impl Strategy<Value = vec::Vec<u8>> {
        let lengths = || HEADERS_BYTES..1600;
        prop_oneof![
            vector(any::<u8>(), lengths()),
            vector(prop_oneof![Just(0), Just(0xff)], HEADERS_BYTES..100),
            lengths().prop_map(|bytes| vec![0; bytes]),
            prop_oneof![lengths(), Just(0xffff)].prop_map(|bytes| vec![0xff; bytes]),
        ]
    }

    proptest! {
        #[test]
        fn it_agrees_with_smoltcp_at_every_alignment(mut bytes in packets(), bit: usize) {
            let length = bytes.len();
            let mut ip = Ipv4Packet::new_unchecked(&mut bytes[..]);
            ip.set_header_len(IPV4_HEADER_LEN as u8);
            ip.set_total_len(length as u16);
            ip.set_next_header(IpProtocol::Tcp);
            TcpPacket::new_unchecked(ip.payload_mut()).set_header_len(TCP_HEADER_LEN as u8);
            let (source, destination) = (ip.src_addr().into(), ip.dst_addr().into());
            let mut expected = bytes.clone();
            TcpPacket::new_unchecked(&mut expected[IPV4_HEADER_LEN..])
                .fill_checksum(&source, &destination);

            for offset in 0..WORD_BYTES {
                let mut buffer = [&[0xa5; WORD_BYTES][..offset], &bytes, &[0xa5; 3]].concat();
                let packet = &mut buffer[offset..];
                fill(packet, Summing::Whole).unwrap();
                prop_assert_eq!(&packet[..length], &expected[..]);
                prop_assert!(is_right(&Ipv4Packet::new_unchecked(packet)));

                packet[IPV4_HEADER_LEN + bit / 8 % (length - IPV4_HEADER_LEN)] ^= 1 << (bit % 8);
                prop_assert!(!is_right(&Ipv4Packet::new_unchecked(packet)));
            }
        }
    }
}
