//! The way out of a guest: `[network] allow`, and the launcher's name server.
//!
//! Wherever a test names another machine, the tool runs in a namespace that holds only the test's
//! servers, and resolves names from the test's hosts file alone. So no packet or query can leave.

use std::ffi::CString;
use std::io::{self, Read, Write};
use std::net::{SocketAddrV4, TcpListener, TcpStream, UdpSocket};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::thread;
use std::time::Duration;

use harness::redis::{self, Client, Reply};
use harness::{Guest, Link, Platform, Run, output};
use rustix::mount::{MountFlags, mount, mount_bind};
use rustix::net::{self, sockopt};
use rustix::thread::{UnshareFlags, unshare_unsafe};

harness::on_each_platform!(
    only_listed_addresses_ports_and_protocols_are_reached,
    a_name_opens_only_its_own_addresses_and_ports,
    with_no_list_nothing_is_reached,
    streams_pass_whole_and_failures_reach_the_guest,
    a_lease_or_a_static_address_has_the_same_way_out,
    supplied_files_replace_those_that_are_made_up,
    a_tap_device_refuses_a_list_and_has_no_name_server,
    redis_migrates_a_key_to_a_port_of_the_host,
);

const REFUSED: &str = "connect: Connection refused";
const NO_NAME: &str = "no such name";
/// The size of the blocks that `outbound.c` sends.
const BLOCK_BYTES: usize = 251 * 64;

/// The addresses are for documentation (RFC 5737), and exist only in the namespace.
const MACHINES: [&str; 3] = ["192.0.2.1", "192.0.2.2", "10.0.2.77"];
const HOSTS: &str = "\
192.0.2.1 one.test a.b.many.test
192.0.2.2 two.test many.test
127.0.0.1 here.test
127.0.1.1 near.test
";

struct World(Link);

impl World {
    fn new() -> Option<Self> {
        let link = Link::new()?;
        for address in MACHINES {
            output(link.command("ip").args(["address", "add", address, "dev", "lo"]));
        }
        Some(Self(link))
    }

    fn listen(&self, address: &str) -> TcpListener {
        let socket = self.0.namespace().tcp_socket().unwrap();
        net::bind(&socket, &address.parse::<SocketAddrV4>().unwrap()).unwrap();
        net::listen(&socket, 128).unwrap();
        socket.into()
    }

    fn serve(&self, address: &str, serve: impl Fn(TcpStream) + Send + 'static) {
        let listener = self.listen(address);
        thread::spawn(move || listener.incoming().map_while(Result::ok).for_each(serve));
    }

    /// Servers that answer a byte or a datagram with their own address.
    fn introduce(&self, addresses: &[&'static str]) {
        for &address in addresses {
            self.serve(address, move |mut stream| {
                let _ = stream.read(&mut [0]).and_then(|_| stream.write_all(address.as_bytes()));
            });
            let socket = UdpSocket::from(self.0.namespace().udp_socket().unwrap());
            net::bind(&socket, &address.parse::<SocketAddrV4>().unwrap()).unwrap();
            thread::spawn(move || {
                while let Ok((_, client)) = socket.recv_from(&mut [0; 512]) {
                    socket.send_to(address.as_bytes(), client).unwrap();
                }
            });
        }
    }

    fn start(&self, run: Run) -> Guest {
        let run = run.file("hosts", HOSTS).file("nsswitch.conf", "hosts: files\n").inside(&self.0);
        let path = |name| CString::new(run.folder().join(name).as_os_str().as_bytes()).unwrap();
        let (hosts, switch) = (path("hosts"), path("nsswitch.conf"));
        let has_daemon = Path::new("/var/run/nscd").exists();
        let use_files_alone = move || {
            // SAFETY: the table of descriptors is not among what is unshared.
            unsafe { unshare_unsafe(UnshareFlags::NEWNS) }?;
            if has_daemon {
                mount(c"tmpfs", c"/var/run/nscd", c"tmpfs", MountFlags::empty(), None)?;
            }
            mount_bind(&*hosts, c"/etc/hosts")?;
            Ok(mount_bind(&*switch, c"/etc/nsswitch.conf")?)
        };
        // SAFETY: the closure makes system calls only, and does not allocate.
        unsafe { run.before_tool(use_files_alone) }.start()
    }
}

fn client(platform: Platform, allow: &[&str]) -> Run {
    Run::program("outbound.c", platform).set(&format!("network.allow={allow:?}"))
}

/// Each request is `VERB HOST PORT`, with a number after it for some verbs.
#[track_caller]
fn expect(guest: &mut Guest, exchanges: &[(&str, &str)]) {
    for (request, answer) in exchanges {
        let filler = if request.split(' ').count() == 3 { " ?" } else { "" };
        guest.write_input(format!("{request}{filler}\n").as_bytes());
        assert_eq!(guest.wait_for("\n"), *answer, "{request}");
    }
}

fn only_listed_addresses_ports_and_protocols_are_reached(platform: Platform) {
    let Some(world) = World::new() else { return };
    world.introduce(&["192.0.2.1:80", "192.0.2.1:81", "192.0.2.2:80", "10.0.2.77:80"]);
    world.introduce(&["127.0.0.1:80", "127.0.0.1:81", "127.0.1.1:80"]);
    let listed = [
        ("tcp 192.0.2.1 80", "192.0.2.1:80"),
        ("udp 192.0.2.1 81", "192.0.2.1:81"),
        ("tcp 10.0.2.2 80", "127.0.0.1:80"),
        ("tcp host.internal 80", "127.0.0.1:80"),
    ];
    let unlisted = [
        ("tcp 192.0.2.1 81", "192.0.2.1:81", "192.0.2.1:81"),
        ("udp 192.0.2.1 80", "192.0.2.1:80", "192.0.2.1:80/udp"),
        ("tcp 192.0.2.2 80", "192.0.2.2:80", "192.0.2.2:80"),
        ("tcp 10.0.2.77 80", "10.0.2.77:80", "10.0.2.77:80"),
        ("tcp 10.0.2.2 81", "127.0.0.1:81", "localhost:81"),
        ("udp host.internal 80", "127.0.0.1:80", "localhost:80/udp"),
        ("tcp 198.19.1.1 80", "127.0.1.1:80", "127.0.1.1:80"),
    ];
    let mut allow = vec!["192.0.2.1:80", "192.0.2.1:81/udp", "localhost:80"];
    let mut guest = world.start(client(platform, &allow));
    expect(&mut guest, &listed);
    for (request, ..) in unlisted.iter().chain(&unlisted) {
        let refusal = if request.starts_with("udp") { "recv: Connection refused" } else { REFUSED };
        expect(&mut guest, &[(request, refusal)]);
    }
    expect(&mut guest, &[("tcp localhost 80", REFUSED)]);
    let run = guest.finish();
    for (.., entry) in unlisted {
        assert_eq!(run.stderr.matches(&format!("add \"{entry}\" to")).count(), 1, "{entry}: {run}");
    }

    // Each succeeds with the entry that the launcher gave for it.
    allow.extend(unlisted.map(|(.., entry)| entry));
    let mut guest = world.start(client(platform, &allow));
    expect(&mut guest, &unlisted.map(|(request, answer, _)| (request, answer)));
    assert!(!guest.finish().assert_status(0).stderr.contains("refused"));
}

fn a_name_opens_only_its_own_addresses_and_ports(platform: Platform) {
    let Some(world) = World::new() else { return };
    world.introduce(&["192.0.2.1:80", "192.0.2.1:81", "192.0.2.2:80", "192.0.2.2:81"]);
    world.introduce(&["127.0.0.1:80", "127.0.1.1:80"]);
    let allow = ["one.test:80", "*.many.test:81/udp", "here.test:80", "near.test:80", "no.test:1"];
    let mut guest = world.start(client(platform, &allow));
    expect(
        &mut guest,
        &[
            ("tcp 192.0.2.1 80", REFUSED),
            ("lookup ONE.test. 80", "192.0.2.1"),
            ("tcp one.test 80", "192.0.2.1:80"),
            ("tcp 192.0.2.1 80", "192.0.2.1:80"),
            ("tcp one.test 81", REFUSED),
            ("tcp two.test 80", NO_NAME),
            ("tcp 192.0.2.2 80", REFUSED),
            ("udp a.b.many.test 81", "192.0.2.1:81"),
            ("udp many.test 81", NO_NAME),
            ("tcp here.test 80", "127.0.0.1:80"),
            ("tcp near.test 80", "127.0.1.1:80"),
            ("lookup no.test 1", NO_NAME),
            ("lookup localhost 1", "127.0.0.1"),
        ],
    );
    guest.finish().assert_says("add \"one.test:81\"").assert_says("add \"two.test:PORT\"");

    let allow = ["one.test:80-81", "two.test:*", "many.test:81/udp"];
    let controls = [
        ("tcp one.test 81", "192.0.2.1:81"),
        ("tcp two.test 80", "192.0.2.2:80"),
        ("udp many.test 81", "192.0.2.2:81"),
    ];
    expect(&mut world.start(client(platform, &allow)), &controls);
}

fn with_no_list_nothing_is_reached(platform: Platform) {
    let Some(world) = World::new() else { return };
    let servers = ["192.0.2.1:80", "127.0.0.1:80"].map(|address| world.listen(address));
    let mut guest = world.start(Run::program("outbound.c", platform));
    let attempts =
        [("tcp 192.0.2.1 80", REFUSED), ("tcp 10.0.2.2 80", REFUSED), ("tcp one.test 80", NO_NAME)];
    expect(&mut guest, &attempts);
    guest.finish().assert_status(0).assert_says("add \"localhost:80\"");
    for server in servers {
        server.set_nonblocking(true).unwrap();
        assert_eq!(server.accept().unwrap_err().kind(), io::ErrorKind::WouldBlock);
    }
}

fn streams_pass_whole_and_failures_reach_the_guest(platform: Platform) {
    let Some(world) = World::new() else { return };
    world.serve("192.0.2.1:7", |stream| drop(io::copy(&mut &stream, &mut &stream)));
    world.serve("192.0.2.1:8", |mut stream| {
        stream.read_exact(&mut [0]).unwrap();
        sockopt::set_socket_linger(&stream, Some(Duration::ZERO)).unwrap();
    });
    world.introduce(&["192.0.2.1:80"]);
    let sink = world.listen("192.0.2.1:9");
    let allow = ["192.0.2.0/24:*", "192.0.2.0/24:*/udp"];
    let mut guest = world.start(client(platform, &allow));
    expect(
        &mut guest,
        &[
            ("stream 192.0.2.1 7 1000", &format!("{} bytes", 1000 * BLOCK_BYTES)),
            ("tcp 192.0.2.1 8", "recv: Connection reset by peer"),
            ("tcp 192.0.2.1 10", REFUSED),
            ("udp 192.0.2.1 10", "recv: Connection refused"),
            ("tcp 192.0.2.9 80", "connect: Network unreachable"),
            ("churn 192.0.2.1 80 1000", "1000 answers"),
        ],
    );
    guest.write_input(b"pour-and-exit 192.0.2.1 9 200\n");
    let received = io::copy(&mut sink.accept().unwrap().0, &mut io::sink()).unwrap();
    assert_eq!(received as usize, 200 * BLOCK_BYTES);
    assert!(!guest.finish().assert_status(0).stderr.contains("refused"));
}

fn a_lease_or_a_static_address_has_the_same_way_out(platform: Platform) {
    let Some(world) = World::new() else { return };
    world.introduce(&["192.0.2.1:80", "127.0.0.1:80", "192.0.2.2:53"]);
    let run = |key: &str| client(platform, &["one.test:80", "localhost:80"]).set(key);
    for (key, gateway) in [
        ("network.address=dhcp", "10.0.2.2"),
        ("network.address=192.168.77.2/28", "192.168.77.1"),
        ("network.dns=192.0.2.2", "10.0.2.2"),
    ] {
        let exchanges = [
            ("tcp one.test 80", "192.0.2.1:80"),
            ("lookup host.internal 80", gateway),
            ("tcp host.internal 80", "127.0.0.1:80"),
            ("lookup two.test 80", NO_NAME),
        ];
        expect(&mut world.start(run(key)), &exchanges);
    }
    // A name server that is listed gets the guest's datagrams, in place of the launcher.
    let run = client(platform, &["192.0.2.2:53/udp"]).set("network.dns=192.0.2.2");
    expect(&mut world.start(run), &[("udp 192.0.2.2 53", "192.0.2.2:53")]);
}

fn supplied_files_replace_those_that_are_made_up(platform: Platform) {
    let Some(world) = World::new() else { return };
    let profile = r#"
        app.sources = ["{tests}/programs/outbound.c"]
        network.allow = ["one.test:80"]
        mount = [{ guest = "/etc", host = "etc" }]
    "#;
    let run = Run::profile(profile, platform).file("etc/hosts", "192.0.2.2 mine.test\n");
    let exchanges = [("lookup mine.test 80", "192.0.2.2"), ("lookup one.test 80", "192.0.2.1")];
    expect(&mut world.start(run), &exchanges);
}

fn a_tap_device_refuses_a_list_and_has_no_name_server(platform: Platform) {
    let Some(link) = Link::new() else { return };
    let run = client(platform, &["localhost:80"]).on(&link).finish();
    run.assert_status(2).assert_says("`network.allow` cannot be enforced with `--tap`");

    // At musl's usual 5 s for each, these would outlast the run's timeout.
    let mut guest = client(platform, &[]).on(&link).start();
    expect(&mut guest, &[("lookup one.test 80", "no answer"); 60]);
    expect(&mut guest, &[("lookup localhost 80", "127.0.0.1")]);
}

fn redis_migrates_a_key_to_a_port_of_the_host(platform: Platform) {
    if !Platform::Linux.has_network() {
        return;
    }
    let (_target, target) = redis::start(Run::shipped("redis", platform));
    let migrate = |allow: String| {
        let run = Run::shipped("redis", platform).set(&format!("network.allow=[{allow:?}]"));
        let (_source, source) = redis::start(run);
        let mut source = Client::connect(source);
        source.call("SET key value");
        source.call(&format!("MIGRATE host.internal {target} key 0 60000"))
    };
    assert!(matches!(migrate(format!("localhost:{target}/udp")), Reply::Error(_)));
    assert_eq!(Client::connect(target).call("GET key"), Reply::Nil);
    assert_eq!(migrate(format!("localhost:{target}")), Reply::text("OK"));
    assert_eq!(Client::connect(target).call("GET key"), Reply::text("value"));
}

#[test]
fn the_user_mode_network_refuses_a_list() {
    let Some(link) = Link::new() else { return };
    // This limit is the test's own namespace's, and binds only what runs inside it.
    output(link.command("sh").args(["-c", "echo 0 > /proc/sys/user/max_user_namespaces"]));
    let run = |allow| client(Platform::Qemu, allow).inside(&link).finish();
    run(&["localhost:80"]).assert_status(125).assert_says("`network.allow` needs a TAP device");
    run(&[]).assert_status(0).assert_says("user-mode network");
}
