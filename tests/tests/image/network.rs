//! The ways into a guest: forwarded ports, a TAP device, DHCP, and QEMU's own stack.

use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, Shutdown, UdpSocket};
use std::process::{Child, Stdio};
use std::time::Duration;

use harness::{Link, Platform, connect, free_port, output, wait_until};

use crate::echo::{self, assert_echoes};

harness::on_each_platform!(
    datagrams_pass_through_a_forwarded_port,
    a_client_that_comes_before_the_guest_listens_is_held,
    the_profiles_address_or_a_lease_works_behind_a_port,
    the_guest_answers_ping_on_a_tap_device,
    the_guest_takes_its_address_from_dnsmasq,
);

fn datagrams_pass_through_a_forwarded_port(platform: Platform) {
    // UDP needs a TAP device on either platform.
    if !Platform::Linux.has_network() {
        return;
    }
    let port = free_port();
    let forward = format!("{port}:{}/udp", echo::PORT);
    let _guest = echo::start(echo::server(platform).options(["--port", &forward]));
    for length in [1, 0, 1472] {
        let client = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        client.set_read_timeout(Some(Duration::from_secs(2))).unwrap();
        let datagram: Vec<u8> = (0..=250).cycle().take(length).collect();
        let mut answer = [0; 2000];
        let answered = wait_until(|| {
            client.send_to(&datagram, (Ipv4Addr::LOCALHOST, port))?;
            client.recv(&mut answer)
        });
        assert_eq!(answer[..answered], datagram);
    }
}

fn a_client_that_comes_before_the_guest_listens_is_held(platform: Platform) {
    if !platform.has_network() {
        return;
    }
    let port = free_port();
    let mut guest = echo::server(platform).port(port, echo::PORT).arguments(["late"]).start();
    guest.wait_for("starting");
    let mut client = connect(port).unwrap();
    client.write_all(b"early").unwrap();
    client.shutdown(Shutdown::Write).unwrap();
    let mut answer = String::new();
    client.read_to_string(&mut answer).unwrap();
    assert_eq!(answer, "early");

    guest.write_input(b"q");
    guest.finish().assert_status(0);
    assert_eq!(connect(port).unwrap_err().kind(), ErrorKind::ConnectionRefused);
}

fn the_profiles_address_or_a_lease_works_behind_a_port(platform: Platform) {
    if !platform.has_network() {
        return;
    }
    for address in ["192.168.77.2/28", "dhcp"] {
        let port = free_port();
        let run = echo::server(platform).set(&format!("network.address={address}"));
        let _guest = echo::start(run.port(port, echo::PORT));
        assert_echoes(&connect(port).unwrap(), address);
    }
}

fn the_guest_answers_ping_on_a_tap_device(platform: Platform) {
    let Some(link) = Link::new() else { return };
    // With the device's fixed neighbour gone, the guest has to answer ARP too.
    let address = Link::SUBNET.guest.to_string();
    output(link.command("ip").args(["neighbour", "del", &address, "dev", Link::DEVICE]));
    let _guest = echo::start(echo::server(platform).on(&link));
    let report = output(link.command("ping").args(["-c3", "-i0.2", "-w60", "-s1400", &address]));
    assert!(report.contains(&format!("1408 bytes from {address}")), "{report}");
}

struct Daemon(Child);

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn the_guest_takes_its_address_from_dnsmasq(platform: Platform) {
    let Some(link) = Link::new() else { return };
    let leased = Ipv4Addr::new(10, 0, 2, 77);
    let run = echo::server(platform).inside(&link).options(["--tap", Link::DEVICE, "--ip", "dhcp"]);
    let mut dnsmasq = link.command("dnsmasq");
    dnsmasq.args([
        "--no-daemon",
        "--conf-file=/dev/null",
        "--port=0",
        "--no-ping",
        "--leasefile-ro",
    ]);
    dnsmasq.arg(format!("--dhcp-range={leased},{leased}")).stderr(Stdio::null());
    let _dnsmasq = Daemon(dnsmasq.spawn().expect("dnsmasq is installed"));

    let _guest = echo::start(run);
    assert_echoes(&wait_until(|| link.connect_to(leased, echo::PORT)), "leased");
}

#[test]
fn where_namespaces_are_refused_qemu_falls_back_and_linux_says_why() {
    let Some(link) = Link::new() else { return };
    // This limit is the test's own namespace's, and binds only what runs inside it.
    output(link.command("sh").args(["-c", "echo 0 > /proc/sys/user/max_user_namespaces"]));
    let server = |platform| echo::server(platform).inside(&link).port(7000, echo::PORT);
    server(Platform::Linux).finish().assert_status(125).assert_says("namespaces are not allowed");

    let mut guest = server(Platform::Qemu).arguments(["late"]).start();
    guest.wait_for_diagnostic("user-mode network");
    guest.wait_for("starting");
    for burst in [1, 100] {
        let clients: Vec<_> =
            (0..burst).map(|_| link.connect_to(Ipv4Addr::LOCALHOST, 7000).unwrap()).collect();
        clients.iter().for_each(|client| assert_echoes(client, "through QEMU"));
    }
}
