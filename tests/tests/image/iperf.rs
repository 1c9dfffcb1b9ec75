//! The iperf server under Debian's client.

use std::io::Write;
use std::process::Command;

use harness::{Guest, Platform, Run, connect, free_port, output};

harness::on_each_platform!(
    it_counts_what_the_client_sent,
    it_counts_with_its_stack_and_its_driver_in_different_vms,
    each_read_is_of_the_size_asked_for,
    a_mode_that_is_not_served_is_named_and_harms_nothing,
    sigterm_reports_what_is_open_and_ends_cleanly,
    it_listens_again_after_its_network_restarts,
    a_bad_argument_is_named,
);

const PORT: u16 = 5001;

struct Server {
    guest: Guest,
    port: u16,
}

impl Server {
    fn start(run: Run, guest_port: u16) -> Self {
        let port = free_port();
        let udp = format!("{port}:{guest_port}/udp");
        let mut guest = run.port(port, guest_port).options(["--port", &udp]).start();
        guest.wait_for(&format!("Listening on TCP port {guest_port},"));
        Self { guest, port }
    }

    fn client(&self, options: &str) -> Command {
        let mut client = Command::new("timeout");
        client.args(["120", "iperf", "-y", "C", "-c", "127.0.0.1", "-p", &self.port.to_string()]);
        client.args(options.split(' '));
        client
    }

    /// The bytes and the reads of the next connection to end, which must have ended in order.
    #[track_caller]
    fn next_tally(&mut self) -> (u64, u64) {
        self.guest.wait_for(" sent ");
        let line = self.guest.wait_for("\n");
        let [bytes, "bytes", "in", _, "s:", rate, "Mbit/s,", reads, "reads"] =
            line.split(' ').collect::<Vec<_>>()[..]
        else {
            panic!("not the line of a finished connection: {line}")
        };
        assert!(rate.parse::<f64>().is_ok(), "{line}");
        (bytes.parse().unwrap(), reads.parse().unwrap())
    }

    /// Runs a client, and checks that both sides count the same bytes on each of its streams.
    #[track_caller]
    fn assert_counts(&mut self, options: &str, streams: usize) {
        let report = output(&mut self.client(options));
        // A stream's last line is its total, and the sum of all has no number of its own.
        let mut totals = std::collections::BTreeMap::new();
        for line in report.lines() {
            let [.., stream, _, bytes, _] = line.split(',').collect::<Vec<_>>()[..] else {
                panic!("not iperf's report: {report}")
            };
            totals.extend(stream.parse::<u32>().map(|it| (it, bytes.parse::<u64>().unwrap())));
        }
        let mut sent: Vec<_> = totals.into_values().collect();
        let mut received: Vec<_> = (0..streams).map(|_| self.next_tally().0).collect();
        sent.sort();
        received.sort();
        assert_eq!(received, sent, "iperf {options}:\n{report}");
        assert!(!sent.contains(&0), "{report}");
    }
}

fn it_counts_what_the_client_sent(platform: Platform) {
    for profile in ["iperf", "iperf-ept", "iperf-mpk"] {
        if !platform.has_network() || (profile == "iperf-mpk" && !platform.has_keys()) {
            return;
        }
        let mut server = Server::start(Run::shipped(profile, platform), PORT);
        server.assert_counts("-n 16M", 1);
        server.assert_counts("-n 100 -l 10", 1);
        server.assert_counts("-n 1000003 -l 999 -P 8", 8);
        server.assert_counts("-t 0.5 -i 0.2", 1);
        server.assert_counts("-n 1M --compatibility", 1);
        server.guest.terminate().assert_ending(0, "application", "exit");
    }
}

/// The stack's thread calls the driver while the application calls the stack, and packets cross.
fn it_counts_with_its_stack_and_its_driver_in_different_vms(platform: Platform) {
    if !platform.has_network() {
        return;
    }
    let run = Run::shipped("iperf", platform).set("compartment.network.components=net");
    let mut server = Server::start(run.set("compartment.network.isolation=ept"), PORT);
    server.assert_counts("-n 8M", 1);
    server.assert_counts("-n 1000003 -l 999 -P 8", 8);
    server.guest.terminate().assert_ending(0, "application", "exit");
}

fn each_read_is_of_the_size_asked_for(platform: Platform) {
    const BYTES: u64 = 256 << 10;
    if !platform.has_network() || !platform.has_keys() {
        return;
    }
    for read_ahead in ["16K", "0"] {
        let arguments = ["-p", "80", "-l", "16", "-w", "256K", "--read-ahead", read_ahead];
        let mut server =
            Server::start(Run::shipped("iperf-mpk", platform).arguments(arguments), 80);
        output(&mut server.client(&format!("-n {BYTES}")));
        let (bytes, reads) = server.next_tally();
        assert_eq!(bytes, BYTES);
        // A read is short only where it has caught up with the network.
        assert!((BYTES / 16..BYTES / 15).contains(&reads), "{reads} reads");
    }
}

fn a_mode_that_is_not_served_is_named_and_harms_nothing(platform: Platform) {
    if !platform.has_network() {
        return;
    }
    let mut server = Server::start(Run::shipped("iperf", platform).arguments(["-l", "7"]), PORT);
    for mode in ["--reverse", "--full-duplex", "--peer-detect", "--udp --no-udp-fin"] {
        // How the client takes the refusal is its own affair.
        server.client(&format!("-n 10K {mode}")).output().unwrap();
        let option = mode.split(' ').next().unwrap();
        server.guest.wait_for_diagnostic(&format!("asks for `{option}`, which is not served"));
    }
    server.assert_counts("-n 10K", 1);
}

fn sigterm_reports_what_is_open_and_ends_cleanly(platform: Platform) {
    if !platform.has_network() {
        return;
    }
    let mut server = Server::start(Run::shipped("iperf", platform), PORT);
    let mut open = connect(server.port).unwrap();
    open.write_all(b"hello").unwrap();
    // This also shows that an idle connection holds up no other.
    server.assert_counts("-n 1M", 1);
    let run = server.guest.terminate();
    run.assert_ending(0, "application", "exit");
    let last = run.stdout.lines().last().unwrap();
    assert!(last.contains(" sent 5 bytes ") && last.ends_with("; then: SIGTERM"), "{run}");
}

fn it_listens_again_after_its_network_restarts(platform: Platform) {
    if !platform.has_network() || !platform.has_keys() {
        return;
    }
    let run = Run::shipped("iperf-mpk", platform).set("compartment.network.on-fault=restart");
    let mut server = Server::start(run.options(["--inject-fault", "network:1"]), PORT);
    server.guest.wait_for("Listening on");
    // Another crash may cut a client short.
    harness::wait_until(|| {
        server.client("-n 1000").output().unwrap();
        let since = server.guest.wait_for("Listening on");
        since.contains(" sent 1000 bytes ").then_some(()).ok_or(since)
    });
    server.guest.terminate().assert_ending(0, "application", "exit");
}

fn a_bad_argument_is_named(platform: Platform) {
    if !platform.has_network() {
        return;
    }
    let run = Run::shipped("iperf", platform).port(free_port(), PORT).arguments(["-l", "lots"]);
    run.finish().assert_ending(2, "application", "exit").assert_says("`lots` is not one");
}
