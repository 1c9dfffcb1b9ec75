//! Frames that no well-behaved peer sends.

use smoltcp::wire::{Icmpv4Packet, TcpSeqNumber, UdpPacket};

use super::*;

/// Makes a frame's checksums right, as far as its lengths allow.
pub(super) fn fix_checksums(frame: &mut [u8]) {
    if ip_of(frame).is_none() {
        return;
    }
    let mut ip = Ipv4Packet::new_unchecked(&mut frame[ETHERNET_HEADER_LEN..]);
    ip.fill_checksum();
    let (source, destination) = (ip.src_addr().into(), ip.dst_addr().into());
    let _ = match ip.next_header() {
        IpProtocol::Tcp => TcpPacket::new_checked(ip.payload_mut())
            .map(|mut tcp| tcp.fill_checksum(&source, &destination)),
        IpProtocol::Udp => UdpPacket::new_checked(ip.payload_mut())
            .map(|mut udp| udp.fill_checksum(&source, &destination)),
        _ => Icmpv4Packet::new_checked(ip.payload_mut()).map(|mut icmp| icmp.fill_checksum()),
    };
}

/// The client's last segment, which is an empty acknowledgement.
fn connect_and_capture(receive_buffer_bytes: u32) -> (Host, Socket, Frame) {
    let mut world = World::new();
    let (tap, frames) = std::sync::mpsc::channel();
    world.passes = Box::new(move |frame| tap.send(frame.clone()).is_ok());
    let listener = listen(&mut world.server, SERVICE, 1);
    world
        .server
        .set_option(ME, listener, SocketOption::ReceiveBufferBytes, receive_buffer_bytes / 2)
        .unwrap();
    let (_, far) = world.connect(listener);
    let from_client = |frame: &Frame| ip_of(frame).is_some_and(|ip| ip.src_addr() == CLIENT);
    (world.server, far, frames.try_iter().filter(from_client).last().unwrap())
}

/// Delivers a copy of `model` that carries `bytes` from `offset` in the stream.
fn inject(host: &mut Host, model: &[u8], offset: usize, bytes: usize, fin: bool) {
    let mut frame = [model, &vec![9; bytes]].concat();
    let total_bytes = frame.len() - ETHERNET_HEADER_LEN;
    let mut ip = Ipv4Packet::new_unchecked(&mut frame[ETHERNET_HEADER_LEN..]);
    ip.set_total_len(total_bytes as u16);
    let mut tcp = TcpPacket::new_unchecked(ip.payload_mut());
    tcp.set_seq_number(TcpSeqNumber(tcp.seq_number().0.wrapping_add(offset as i32)));
    tcp.set_fin(fin);
    fix_checksums(&mut frame);
    host.link.device.arriving.push_back(frame);
    host.poll(0);
}

#[test]
fn bytes_past_a_scaled_buffer_are_refused() {
    const BUFFER_BYTES: usize = 128 << 10;
    let (mut server, far, model) = connect_and_capture(BUFFER_BYTES as u32);
    inject(&mut server, &model, BUFFER_BYTES, 1024, false);
    for offset in (0..BUFFER_BYTES).step_by(1024) {
        inject(&mut server, &model, offset, 1024, false);
    }
    assert_eq!(server.queued(ME, far).unwrap().readable_bytes, BUFFER_BYTES);
}

#[test]
fn a_fin_counts_only_once_every_byte_before_it_is_in() {
    let (mut server, far, model) = connect_and_capture(4096);
    for offset in [0, 1000, 2000, 3000] {
        inject(&mut server, &model, offset, 1000, false);
    }
    inject(&mut server, &model, 4000, 1000, true);
    assert_eq!(receive(&mut server, far).unwrap().len(), 4096);
    assert_eq!(receive(&mut server, far), Err(NetError::WouldBlock));
    server.poll(0);
    inject(&mut server, &model, 4000, 1000, true);
    assert_eq!(receive(&mut server, far).unwrap().len(), 904);
    assert_eq!(receive(&mut server, far).unwrap(), b"");
}

#[test]
fn a_loopback_service_cannot_be_reached_from_the_wire() {
    let (mut server, _, _) = connect_and_capture(4096);
    let socket = bound(&mut server, Protocol::Udp, Endpoint::new(Ipv4Addr::UNSPECIFIED, 80));
    let local = Ipv4Addr::LOCALHOST;
    for (source, destination, arrives) in [
        (CLIENT, local, false),
        (local, SERVER, false),
        (SERVER, SERVER, false),
        (CLIENT, SERVER, true),
    ] {
        let ethernet = [hardware(SERVER).as_bytes(), hardware(CLIENT).as_bytes(), &[8, 0]].concat();
        let ip = [
            &[0x45, 0, 0, 28, 0, 0, 0, 0, 64, 17, 0, 0][..],
            &source.octets(),
            &destination.octets(),
        ]
        .concat();
        let mut frame = [ethernet, ip, vec![0, 9, 0, 80, 0, 8, 0, 0]].concat();
        fix_checksums(&mut frame);
        server.link.device.arriving.push_back(frame);
        server.poll(0);
        assert_eq!(receive(&mut server, socket).is_ok(), arrives);
    }
}

fn mangle(frame: &mut Frame, dice: &mut Dice) {
    /// Where a frame has TCP's sequence and acknowledgement numbers, and its flags.
    const NUMBERS: [usize; 2] = [38, 42];
    const FLAGS: usize = 47;
    match dice.below(24) {
        0 => frame.truncate(dice.below(frame.len())),
        1 | 2 => {
            let position = dice.below(frame.len().min(70));
            frame[position] = dice.below(256) as u8;
        }
        3 if tcp_of(frame).is_some() => frame[FLAGS] ^= 1 << dice.below(6),
        4 | 5 if tcp_of(frame).is_some() => {
            let field = frame[NUMBERS[dice.below(2)]..].first_chunk_mut().unwrap();
            let shift =
                [0, 1 << 12, 1 << 16, 1 << 30, 1 << 31][dice.below(5)] + dice.below(5) as u32;
            *field = u32::from_be_bytes(*field).wrapping_add(shift).wrapping_sub(2).to_be_bytes();
        }
        _ => return,
    }
    fix_checksums(frame);
}

/// Does something to one of `sockets`, or opens another. Any answer will do.
fn act(
    host: &mut Host,
    listener: Socket,
    peer: Endpoint,
    sockets: &mut Vec<Socket>,
    dice: &mut Dice,
) {
    sockets.extend(host.accept(ME, listener).map(|accepted| accepted.socket));
    if sockets.len() < 4 {
        let socket =
            host.open(ME, [Protocol::Tcp, Protocol::Tcp, Protocol::Udp][dice.below(3)]).unwrap();
        host.set_option(ME, socket, SocketOption::ReceiveBufferBytes, 1 << (10 + dice.below(8)))
            .unwrap();
        host.connect(ME, socket, peer).unwrap();
        sockets.push(socket);
    }
    let position = dice.below(sockets.len());
    let socket = sockets[position];
    let _ = match dice.below(24) {
        0 | 1 => host.close(ME, sockets.swap_remove(position)),
        2 => host.shutdown(ME, socket, [Shutdown::Read, Shutdown::Write][dice.below(2)]).map(drop),
        3 => host.connect(ME, socket, peer).map(drop),
        4 => host.set_option(ME, socket, SocketOption::LingerSeconds, 0),
        5..12 => receive_as(host, socket, dice.below(9000), Receive::Consume).map(drop),
        _ => send(host, socket, &vec![1; 1 << dice.below(15)]).map(drop),
    };
}

#[test]
fn mangled_traffic_neither_panics_nor_leaks() {
    for seed in 1..=8 {
        let mut world = World::new();
        let (mut dice, mut wire_dice) = (Dice(seed * 7919), Dice(seed * 104_729));
        world.passes = Box::new(move |frame| {
            mangle(frame, &mut wire_dice);
            true
        });
        let reverse = Endpoint::new(CLIENT, 80);
        let listeners =
            [listen(&mut world.client, reverse, 4), listen(&mut world.server, SERVICE, 4)];
        let mut sockets = [Vec::new(), Vec::new()];
        for _ in 0..4000 {
            act(&mut world.client, listeners[0], SERVICE, &mut sockets[0], &mut dice);
            act(&mut world.server, listeners[1], reverse, &mut sockets[1], &mut dice);
            world.now_ns += dice.below(50) as u64 * MILLISECOND_NS;
            world.step();
        }
        for (side, host) in [&mut world.client, &mut world.server].into_iter().enumerate() {
            sockets[side]
                .iter()
                .chain([&listeners[side]])
                .for_each(|&socket| host.close(ME, socket).unwrap());
        }
        world.pass(200 * SECOND_NS);
        assert_eq!(
            [holdings(&world.client), holdings(&world.server)],
            [(Statistics::default(), 0, 0); 2]
        );
        assert_eq!(world.deadline_ns(), NEVER);
    }
}
