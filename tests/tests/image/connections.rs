//! TCP under churn, bursts, aborts, stalls and silence.

use std::io::{Read, Write};
use std::net::{SocketAddrV4, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use std::{env, thread};

use harness::{Guest, Link, Platform, Run, connect, free_port, not_run, output, wait_until};
use rustix::net::sockopt;
use rustix::process::Signal;

use crate::echo::{self, Usage, assert_echoes};
use crate::layout::{EPT, NONE};

/// Like `on_each_platform`, and again with the network in a VM of its own.
macro_rules! in_one_vm_and_in_two {
    ($($name:ident,)+) => {$(
        mod $name {
            use super::*;

            harness::on_each_platform!(none, ept);

            fn none(platform: Platform) {
                $name(platform, NONE);
            }

            fn ept(platform: Platform) {
                $name(platform, EPT);
            }
        }
    )+};
}

in_one_vm_and_in_two!(
    twenty_thousand_connections_come_and_go_and_leak_nothing,
    a_burst_waits_in_the_backlog_until_it_is_accepted,
    aborted_connections_give_their_sockets_back,
    a_transfer_resumes_after_both_readers_pause,
    an_idle_guest_rests_and_then_answers,
);

harness::on_each_platform!(
    socket_options_read_back_and_take_effect,
    nodelay_and_keepalive_show_on_the_wire,
);

/// Under four bytes for each connection of a test, so that no leak of an allocation fits in it.
const SLACK_BYTES: u64 = 64 << 10;
const PAUSE: Duration = Duration::from_secs(10);

fn server(platform: Platform, isolation: &str) -> Run {
    echo::server(platform).set(&format!("compartment.network.isolation={isolation}"))
}

#[track_caller]
fn wait_for_return_to(start: &Usage, guest: &mut Guest) {
    wait_until(|| {
        let now = Usage::of(guest);
        let returned = (now.sockets, now.tcp_sockets) == (start.sockets, start.tcp_sockets)
            && now.network_heap_bytes <= start.network_heap_bytes + SLACK_BYTES;
        returned.then_some(()).ok_or(format!("{now:?} began as {start:?}"))
    });
}

fn twenty_thousand_connections_come_and_go_and_leak_nothing(platform: Platform, isolation: &str) {
    if (platform, isolation) == (Platform::Qemu, EPT) && env::var_os("CAISSON_SLOW_TESTS").is_none()
    {
        return not_run("it is slow with two emulated machines; set CAISSON_SLOW_TESTS=1");
    }
    if !platform.has_network() {
        return;
    }
    let port = free_port();
    let mut guest =
        echo::start(server(platform, isolation).port(port, echo::PORT).timeout_seconds(900));
    let churn = |connections: usize, clients: usize| {
        let client = || {
            (0..connections / clients)
                .for_each(|n| assert_echoes(&connect(port).unwrap(), &n.to_string()))
        };
        thread::scope(|scope| (0..clients).for_each(|_| drop(scope.spawn(client))));
    };
    let idle = Usage::of(&mut guest);
    // A heap keeps the pages that it has touched, so it is first taken past the test's own peak.
    let crowd: Vec<_> = (0..32).map(|_| connect(port).unwrap()).collect();
    crowd.iter().for_each(|client| assert_echoes(client, "crowd"));
    drop(crowd);
    churn(1000, 4);
    wait_for_return_to(&idle, &mut guest);
    let warm = Usage::of(&mut guest);

    for clients in [1, 4] {
        churn(20_000, clients);
        wait_for_return_to(&idle, &mut guest);
    }
    let end = Usage::of(&mut guest);
    assert!(end.free_bytes + 4 * SLACK_BYTES >= warm.free_bytes, "{end:?} began as {warm:?}");
}

fn a_burst_waits_in_the_backlog_until_it_is_accepted(platform: Platform, isolation: &str) {
    let Some(link) = Link::new() else { return };
    let mut guest = echo::start(server(platform, isolation).on(&link).arguments(["hold"]));
    let clients: Vec<_> = thread::scope(|scope| {
        let connecting: Vec<_> =
            (0..100).map(|_| scope.spawn(|| link.connect(echo::PORT))).collect();
        connecting.into_iter().map(|client| client.join().unwrap().unwrap()).collect()
    });
    thread::sleep(Duration::from_secs(1));
    guest.write_input(b"a");
    for (number, client) in clients.iter().enumerate() {
        assert_echoes(client, &number.to_string());
    }
}

fn aborted_connections_give_their_sockets_back(platform: Platform, isolation: &str) {
    let Some(link) = Link::new() else { return };
    let mut guest = echo::start(server(platform, isolation).on(&link));
    let idle = Usage::of(&mut guest);
    abort_connections(&link, &mut guest);
    // The stack's tables have now grown to this load, and must not grow again.
    wait_for_return_to(&Usage { network_heap_bytes: u64::MAX / 2, ..idle }, &mut guest);
    let grown = Usage::of(&mut guest);
    for _ in 0..2 {
        abort_connections(&link, &mut guest);
        wait_for_return_to(&grown, &mut guest);
    }
}

fn abort_connections(link: &Link, guest: &mut Guest) {
    let start = Usage::of(guest);
    let open: Vec<_> = (0..300).map(|_| link.connect(echo::PORT).unwrap()).collect();
    open.iter().for_each(|client| assert_echoes(client, "first"));
    assert_eq!(Usage::of(guest).sockets, start.sockets + 300);
    for (number, mut client) in open.into_iter().enumerate() {
        // Half are reset while an answer is on its way.
        client.write_all(&[0; 3000][..number % 2 * 3000]).unwrap();
        sockopt::set_socket_linger(&client, Some(Duration::ZERO)).unwrap();
    }

    // While the guest is suspended, each of these can get no further than its SYN.
    guest.signal(Signal::TSTP);
    let tool = guest.processes()[0];
    wait_until(|| Guest::state_of(tool).filter(|state| state == "T").ok_or("not yet suspended"));
    for _ in 0..300 {
        let socket = link.namespace().tcp_socket().unwrap();
        rustix::io::ioctl_fionbio(&socket, true).unwrap();
        let connected =
            rustix::net::connect(&socket, &SocketAddrV4::new(Link::SUBNET.guest, echo::PORT));
        assert_eq!(connected, Err(rustix::io::Errno::INPROGRESS));
    }
    guest.signal(Signal::CONT);

    assert_echoes(&link.connect(echo::PORT).unwrap(), "after");
}

fn a_transfer_resumes_after_both_readers_pause(platform: Platform, isolation: &str) {
    const BLOCK_BYTES: usize = 64 << 10;
    const BLOCKS: usize = 1024;
    if !platform.has_network() {
        return;
    }
    let port = free_port();
    let _guest = echo::start(server(platform, isolation).port(port, echo::PORT));
    let client = connect(port).unwrap();
    // The kernel would otherwise grow the buffers until they held much of the transfer.
    sockopt::set_socket_recv_buffer_size(&client, 4 * BLOCK_BYTES).unwrap();
    let pattern: Vec<u8> =
        (0..2 * BLOCK_BYTES as u32).map(|n| (n.wrapping_mul(n) >> 7) as u8).collect();
    let block = |number: usize| &pattern[number * 61..][..BLOCK_BYTES];

    let sent = AtomicUsize::new(0);
    thread::scope(|scope| {
        scope.spawn(|| {
            for number in 0..BLOCKS {
                (&client).write_all(block(number)).unwrap();
                sent.fetch_add(1, Ordering::Relaxed);
            }
        });
        let mut received = vec![0; BLOCK_BYTES];
        for number in 0..BLOCKS {
            if number == 16 {
                // The guest blocks in its write, so its reader pauses for as long as this one.
                thread::sleep(PAUSE);
                assert!(sent.load(Ordering::Relaxed) < BLOCKS, "the writer was not held back");
            }
            (&client).read_exact(&mut received).unwrap();
            assert!(received == block(number), "block {number} differs");
        }
    });
}

fn an_idle_guest_rests_and_then_answers(platform: Platform, isolation: &str) {
    if !platform.has_network() {
        return;
    }
    let port = free_port();
    let mut guest = echo::start(server(platform, isolation).port(port, echo::PORT));
    guest.close_input();
    let client = connect(port).unwrap();
    assert_echoes(&client, "before");

    let before = guest.cpu_time();
    thread::sleep(PAUSE);
    let used = guest.cpu_time() - before;
    assert!(used < PAUSE / 50, "{used:?} of CPU time went on {PAUSE:?} of nothing");
    // The guest has no timer set, so only the frames themselves can wake it.
    assert_echoes(&client, "after");
    assert_echoes(&connect(port).unwrap(), "new");
}

fn socket_options_read_back_and_take_effect(platform: Platform) {
    if platform.has_network() {
        Run::program("socket-options.c", platform).finish().assert_status(0);
    }
}

fn nodelay_and_keepalive_show_on_the_wire(platform: Platform) {
    const TINY_WRITES: u64 = 40;
    let Some(link) = Link::new() else { return };
    let mut guest =
        echo::start(Run::program("socket-options.c", platform).on(&link).arguments(["wire"]));
    let open = |order: &[u8]| -> TcpStream {
        let mut client = link.connect(echo::PORT).unwrap();
        client.write_all(order).unwrap();
        client.read_exact(&mut [0]).unwrap();
        client
    };

    // With acknowledgements dropped, Nagle's algorithm holds back all but the first tiny write.
    let mut frames_for_writes = |order| {
        let mut client = open(order);
        let route = |verb| {
            output(
                link.command("ip")
                    .args(["route", verb, "blackhole"])
                    .arg(Link::SUBNET.guest.to_string()),
            )
        };
        route("add");
        let before = link.frames()[0];
        guest.write_input(b"g");
        guest.wait_for("written");
        let count = link.frames()[0] - before;
        route("del");
        client.read_exact(&mut [0; TINY_WRITES as usize]).unwrap();
        (count, client)
    };
    let ((with, _first), (without, _second)) = (frames_for_writes(b"N"), frames_for_writes(b"n"));
    assert!(with > TINY_WRITES / 2 && without < TINY_WRITES / 4, "{with} and {without} frames");

    let _quiet = open(b"k");
    wait_until(|| {
        let before = link.frames()[0];
        thread::sleep(Duration::from_secs(3));
        (link.frames()[0] == before).then_some(()).ok_or("frames come with keep-alive off")
    });
    let _probed = open(b"K");
    let before = link.frames()[0];
    wait_until(|| (link.frames()[0] >= before + 3).then_some(()).ok_or("no probes come"));
}
