//! A packet's descriptor is refused if it is out of range or names a buffer that is held.

use abi::call::{Descriptor, NET_HEADER_BYTES};
use abi::layout::{LARGE_PACKETS, PACKET_COUNT};
use gates::{Cross, Packet, Packets};

use crate::values::encoded;

fn decode(index: usize, frame_bytes: usize) -> Option<Packet> {
    Packet::decode(&encoded((index as u16, frame_bytes as u16)))
}

fn batch(count: u8, indices: impl IntoIterator<Item = u16>) -> Option<Packets> {
    let mut wire = vec![count];
    wire.extend(indices.into_iter().flat_map(|index| encoded((index, 0u16))));
    wire.resize(Packets::BYTES, 0);
    Packets::decode(&wire)
}

#[test]
fn a_packet_crosses_without_a_copy() {
    let mut packet = Packet::claim(5).unwrap();
    packet.set_len(3);
    packet.frame_mut().copy_from_slice(b"abc");
    let address = packet.frame().as_ptr();
    let packet = Packet::decode(&encoded(packet)).unwrap();
    assert_eq!(
        (packet.index(), packet.frame(), packet.frame().as_ptr()),
        (5, &b"abc"[..], address)
    );
}

#[test]
fn a_buffer_that_is_held_cannot_be_received_again() {
    let held = decode(7, 0).unwrap();
    assert!(decode(7, 0).is_none() && decode(7, 0).is_none() && Packet::claim(7).is_none());
    drop(held);
    assert!(decode(7, 0).is_some());
}

#[test]
fn an_index_or_a_length_out_of_range_is_refused() {
    assert!(decode(PACKET_COUNT - 1, Packet::MAX_FRAME_BYTES).is_some());
    assert!(decode(LARGE_PACKETS.end - 1, u16::MAX.into()).is_some());
    assert!(decode(LARGE_PACKETS.end, 0).is_none());
    assert!(decode(0, Packet::MAX_FRAME_BYTES + 1).is_none());
    assert!(Packet::claim(1 << 16).is_none());
}

#[test]
fn a_devices_length_is_cut_to_the_buffer() {
    let header = NET_HEADER_BYTES as u32;
    for (length, frame_bytes) in [(0, 0), (header + 60, 60), (u32::MAX, Packet::MAX_FRAME_BYTES)] {
        let packet = Packet::from_descriptor(Descriptor { index: 1, length }).unwrap();
        assert_eq!(packet.frame().len(), frame_bytes);
        assert_eq!(packet.into_descriptor().length, header + frame_bytes as u32);
    }
}

#[test]
fn a_full_batch_crosses_in_order() {
    let (mut packets, order) = (Packets::new(), (0..Packets::CAPACITY).rev());
    assert!(order.clone().all(|index| packets.push(Packet::claim(index).unwrap()).is_ok()));
    assert!(packets.push(Packet::claim(Packets::CAPACITY).unwrap()).is_err());
    let packets = Packets::decode(&encoded(packets)).unwrap();
    assert!(packets.into_iter().map(|packet| packet.index()).eq(order));
}

#[test]
fn a_bad_batch_is_refused_and_holds_nothing() {
    assert!(batch(3, [1, 2, 1]).is_none());
    assert!(batch(3, [1, 2, LARGE_PACKETS.end as u16]).is_none());
    assert!(batch(65, 0..64).is_none());
    assert_eq!(batch(64, 0..64).map(|packets| packets.len()), Some(64));
}
