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

/// A copy of `model` that carries `bytes` from `offset` in the stream.
fn carrying(model: &[u8], offset: usize, bytes: usize, fin: bool) -> Frame {
    let mut frame = [model, &vec![9; bytes]].concat();
    let total_bytes = frame.len() - ETHERNET_HEADER_LEN;
    let mut ip = Ipv4Packet::new_unchecked(&mut frame[ETHERNET_HEADER_LEN..]);
    ip.set_total_len(total_bytes as u16);
    let mut tcp = TcpPacket::new_unchecked(ip.payload_mut());
    tcp.set_seq_number(TcpSeqNumber(tcp.seq_number().0.wrapping_add(offset as i32)));
    tcp.set_fin(fin);
    fix_checksums(&mut frame);
    frame
}

fn inject(host: &mut Host, model: &[u8], offset: usize, bytes: usize, fin: bool) {
    host.link.device.arriving.push_back(carrying(model, offset, bytes, fin));
    host.poll(0);
}

#[test]
fn a_segment_with_any_bit_changed_is_dropped_until_its_checksum_is_right() {
    let (mut server, far, model) = connect_and_capture(64 << 10);
    let intact = carrying(&model, 0, 37, false);
    let addresses_start = ETHERNET_HEADER_LEN + 12;
    for bit in 8 * addresses_start..8 * intact.len() {
        let mut frame = intact.clone();
        frame[bit / 8] ^= 1 << (bit % 8);
        Ipv4Packet::new_unchecked(&mut frame[ETHERNET_HEADER_LEN..]).fill_checksum();
        server.link.device.arriving.push_back(frame);
        server.poll(0);
        assert_eq!(receive(&mut server, far), Err(NetError::WouldBlock), "bit {bit}");
        assert!(server.link.device.leaving.is_empty(), "bit {bit}");
    }
    server.link.device.arriving.push_back(intact);
    server.poll(0);
    assert_eq!(receive(&mut server, far), Ok(vec![9; 37]));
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
fn a_fin_that_overtakes_its_bytes_is_kept_for_them() {
    let (mut server, far, model) = connect_and_capture(4096);
    inject(&mut server, &model, 1000, 500, true);
    assert_eq!(receive(&mut server, far), Err(NetError::WouldBlock));
    inject(&mut server, &model, 0, 1000, false);
    assert_eq!(receive(&mut server, far).unwrap().len(), 1500);
    assert_eq!(receive(&mut server, far).unwrap(), b"");
}

#[test]
fn a_reset_must_have_the_very_number_and_bytes_a_possible_acknowledgement() {
    let (mut server, far, model) = connect_and_capture(64 << 10);
    let mut deliver = |offset, bytes, change: &dyn Fn(&mut TcpPacket<&mut [u8]>)| {
        let mut frame = carrying(&model, offset, bytes, false);
        change(&mut TcpPacket::new_unchecked(&mut frame[ETHERNET_HEADER_LEN + 20..]));
        fix_checksums(&mut frame);
        server.link.device.arriving.push_back(frame);
        server.poll(0);
        receive(&mut server, far)
    };
    let nothing = Err(NetError::WouldBlock);
    assert_eq!(deliver(0, 5, &|tcp| tcp.set_ack_number(tcp.ack_number() + 1)), nothing);
    assert_eq!(deliver(0, 5, &|tcp| tcp.set_ack_number(tcp.ack_number() - (1 << 28))), nothing);
    assert_eq!(deliver(0, 5, &|_| {}), Ok(vec![9; 5]));
    assert_eq!(deliver(100, 0, &|tcp| tcp.set_rst(true)), nothing);
    assert_eq!(deliver(5, 0, &|tcp| tcp.set_rst(true)), Err(NetError::ConnectionReset));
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

/// Makes an IP frame an echo request, or an error about a packet that went the other way.
fn disguise_as_icmp(frame: &mut Frame, dice: &mut Dice) {
    const HEADERS_BYTES: usize = ETHERNET_HEADER_LEN + 20;
    let mut quoted = frame[ETHERNET_HEADER_LEN..].to_vec();
    quoted[12..20].rotate_left(4);
    if let Some(ports) = quoted.get_mut(20..24) {
        ports.rotate_left(2);
    }
    quoted.truncate(dice.below(64));
    frame.truncate(HEADERS_BYTES);
    frame.extend([[3, 3, 8, 11][dice.below(4)], dice.below(5) as u8, 0, 0, 0, 0, 0, 0]);
    frame.extend(quoted);
    let total_bytes = frame.len() - ETHERNET_HEADER_LEN;
    let mut ip = Ipv4Packet::new_unchecked(&mut frame[ETHERNET_HEADER_LEN..]);
    ip.set_total_len(total_bytes as u16);
    ip.set_next_header(IpProtocol::Icmp);
}

/// The seeds of a fuzz test that takes `steps` with each. `caisson fuzz packets` sets the variables.
fn seeds(steps: u64) -> impl Iterator<Item = u64> {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (first, runs): (u64, u64) =
        (setting("CAISSON_FUZZ_SEED", 1), setting("CAISSON_FUZZ_RUNS", 32_000));
    let seeds = (0..runs.div_ceil(steps)).map(move |index| first.wrapping_add(index));
    seeds.inspect(|seed| std::println!("seed {seed}"))
}

/// One of a seed's generators, whose state must not be zero.
fn dice_for(seed: u64, multiplier: u64) -> Dice {
    Dice(seed.wrapping_mul(multiplier).max(1))
}

fn mangle(frame: &mut Frame, dice: &mut Dice) {
    /// Where a frame has TCP's sequence and acknowledgement numbers, and its flags.
    const NUMBERS: [usize; 2] = [38, 42];
    const FLAGS: usize = 47;
    const WINDOW: usize = 48;
    const EDGES: [u8; 6] = [0, 1, 0x0f, 0x7f, 0x80, 0xff];
    match dice.below(32) {
        0 => frame.truncate(dice.below(frame.len())),
        6 => {
            // DHCP's options, like TCP's in a SYN, are at the end.
            let position = frame.len() - 1 - dice.below(frame.len().min(48));
            let bytes = 1 + dice.below(4);
            frame[position..].iter_mut().take(bytes).for_each(|it| *it = EDGES[dice.below(6)]);
        }
        7 if tcp_of(frame).is_some() => frame[WINDOW..][..2].fill(EDGES[dice.below(6)]),
        8 if ip_of(frame).is_some() => disguise_as_icmp(frame, dice),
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
    const STEPS: u64 = 4000;
    for seed in seeds(STEPS) {
        let mut world = World::new();
        let (mut dice, mut wire_dice) = (dice_for(seed, 7919), dice_for(seed, 104_729));
        let mut stale = vec![0; 60];
        world.passes = Box::new(move |frame| {
            if wire_dice.below(32) == 0 {
                core::mem::swap(frame, &mut stale);
            }
            mangle(frame, &mut wire_dice);
            true
        });
        let reverse = Endpoint::new(CLIENT, 80);
        let listeners =
            [listen(&mut world.client, reverse, 4), listen(&mut world.server, SERVICE, 4)];
        let mut sockets = [Vec::new(), Vec::new()];
        for _ in 0..STEPS {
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

#[test]
fn mangled_traffic_from_a_lease_server_panics_nothing() {
    const EXCHANGES: u64 = 40;
    const STEPS_PER_EXCHANGE: u64 = 100;
    let mut leases = 0;
    for seed in seeds(EXCHANGES * STEPS_PER_EXCHANGE) {
        for exchange in 0..EXCHANGES {
            let addressing = Addressing::Dhcp { gateway: None, dns: None };
            let mut world = World::with_server(host(SERVER, addressing, MEMORY_BYTES));
            let socket = addressing::open_lease_server(&mut world);
            let mut dice = dice_for(seed, 7919 + 2 * exchange);
            let mut honest = core::mem::replace(&mut world.passes, Box::new(|_| true));
            world.passes = Box::new(move |frame| {
                for _ in 0..12 {
                    if ip_of(frame).is_some_and(|ip| ip.dst_addr().is_broadcast())
                        && frame[6..12] == *hardware(CLIENT).as_bytes()
                    {
                        mangle(frame, &mut dice);
                    }
                }
                honest(frame)
            });
            for _ in 0..4 {
                addressing::serve_leases(&mut world, socket);
                leases += u32::from(world.server.configuration().address != 0);
                let socket = world.server.open(ME, Protocol::Tcp).unwrap();
                let _ = world.server.connect(ME, socket, Endpoint::new(CLIENT, 80));
                world.pass(30 * SECOND_NS);
            }
        }
    }
    assert!(leases > 0, "no lease survives the mangling");
}
