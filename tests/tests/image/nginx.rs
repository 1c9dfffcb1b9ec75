//! The shipped nginx profiles serve real clients through `--port`.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::ops::Range;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;
use std::thread;

use harness::{Guest, Platform, Run, connect, free_port, output, root, wait_until};

harness::on_each_platform!(
    nginx_serves,
    nginx_mpk_serves,
    nginx_cubicles_serves_from_ramfs,
    it_works_as_shipped,
    a_master_keeps_four_workers
);

/// What nginx logs at the level `notice`, once it listens.
const LISTENING: &str = "getrlimit(RLIMIT_NOFILE)";

/// A page, a segment, nginx's output buffer, a socket's buffers and `sendfile_max_chunk`.
const BOUNDARIES: [usize; 6] = [4096, 1460, 32 << 10, 64 << 10, 128 << 10, 2 << 20];
const LARGEST_BYTES: usize = 256 << 20;
const PROXIED_BYTES: usize = (2 << 20) + 1;

/// Every file repeats this. Its length is prime, so a block that is lost, repeated or moved shows.
static PATTERN: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let step = |state: &u32| Some(state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223));
    std::iter::successors(Some(1), step).take(1_000_003).map(|state| (state >> 24) as u8).collect()
});

const CONFIGURATION: &str = r#"
user www-data;
error_log stderr notice;
events { worker_connections 4096; }
http {
    access_log off;
    keepalive_requests 1000000;
    client_max_body_size 8m;
    # On a loaded machine a client may have to wait for long.
    send_timeout 600; keepalive_timeout 600; client_header_timeout 600; proxy_read_timeout 600;
    server {
        listen 80 backlog=1024 reuseport;
        listen unix:/tmp/inner.sock;
        location /sent/ { alias /www/; sendfile on; }
        location /corked/ { alias /www/; sendfile on; tcp_nopush on; }
        location /copied/ { alias /www/; sendfile off; }
        location /inner/ { proxy_pass http://127.0.0.1/sent/; }
        location /unix/ { proxy_pass http://unix:/tmp/inner.sock:/sent/; }
        location /outer/ { proxy_pass http://host.internal:{allowed}/; }
        location /barred/ { proxy_pass http://host.internal:{barred}/; }
        location ~ ^/hello/(?<name>\w+)$ {
            access_log /dev/stdout;
            gzip on; gzip_types *; gzip_min_length 1;
            return 200 "Hello, $name";
        }
    }
}
"#;

/// Shows `visit` the bytes that every file has in `range`.
fn pattern(mut range: Range<usize>, mut visit: impl FnMut(&[u8])) {
    while !range.is_empty() {
        let rest = &PATTERN[range.start % PATTERN.len()..];
        let piece = &rest[..rest.len().min(range.len())];
        visit(piece);
        range.start += piece.len();
    }
}

fn sizes() -> impl Iterator<Item = usize> {
    [0, 1].into_iter().chain(BOUNDARIES.into_iter().flat_map(|at| [at - 1, at, at + 1]))
}

fn write_site(folder: &Path) {
    write_files(folder, sizes().chain([LARGEST_BYTES]));
}

/// Each file is named by its size.
fn write_files(folder: &Path, sizes: impl Iterator<Item = usize>) {
    fs::create_dir(folder).unwrap();
    for bytes in sizes {
        let mut file = File::create(folder.join(bytes.to_string())).unwrap();
        pattern(0..bytes, |piece| file.write_all(piece).unwrap());
    }
}

/// One end of a connection that is kept alive.
struct Peer(BufReader<TcpStream>);

impl Peer {
    fn to(port: u16) -> Self {
        Self(BufReader::new(connect(port).unwrap()))
    }

    fn send(&mut self, start: &str, body: Range<usize>) {
        let head = format!("{start}\r\nHost: test\r\nContent-Length: {}\r\n\r\n", body.len());
        self.0.get_mut().write_all(head.as_bytes()).unwrap();
        pattern(body, |piece| self.0.get_mut().write_all(piece).unwrap());
    }

    /// The first line of the next message, and the length of its body.
    fn head(&mut self) -> (String, usize) {
        let lines = self.0.by_ref().lines().map(Result::unwrap);
        let lines: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let length = lines.iter().find_map(|line| line.strip_prefix("Content-Length: "));
        (lines[0].clone(), length.unwrap().parse().unwrap())
    }

    fn expect_body(&mut self, body: Range<usize>, name: &str) {
        pattern(body, |expected| {
            let mut found = vec![0; expected.len()];
            self.0.read_exact(&mut found).unwrap_or_else(|error| panic!("{name}: {error}"));
            assert!(found == expected, "{name} is damaged");
        });
    }

    fn expect(&mut self, status: &str, body: Range<usize>, name: &str) {
        assert_eq!(self.head(), (format!("HTTP/1.1 {status}"), body.len()), "{name}");
        self.expect_body(body, name);
    }

    fn fetch(&mut self, location: &str, bytes: usize) {
        let request = format!("GET /{location}/{bytes} HTTP/1.1");
        self.send(&request, 0..0);
        self.expect("200 OK", 0..bytes, &request);
    }
}

/// Starts a server on the host that answers a request with its body.
fn start_echo_server() -> u16 {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, free_port())).unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for stream in listener.incoming() {
            let mut nginx = Peer(BufReader::new(stream.unwrap()));
            let (request, bytes) = nginx.head();
            nginx.expect_body(0..bytes, &request);
            nginx.send("HTTP/1.1 200 OK", 0..bytes);
        }
    });
    port
}

fn start(run: Run) -> (Guest, u16) {
    let port = free_port();
    let mut guest = run.port(port, 80).timeout_seconds(1200).start();
    guest.wait_for_diagnostic(LISTENING);
    (guest, port)
}

fn curl(port: u16, path: &str, options: &[&str]) -> String {
    let mut curl = Command::new("curl");
    curl.args(["--silent", "--show-error", "--include", "--noproxy", "*", "--max-time", "120"]);
    output(curl.args(options).arg(format!("http://127.0.0.1:{port}{path}")))
}

/// Returns what it wrote to standard output.
fn ends_cleanly(guest: Guest) -> String {
    let run = guest.terminate();
    run.assert_ending(0, "application", "exit").assert_says("signal 15 (SIGTERM) received");
    for complaint in ["not implemented", "[warn]", "[crit]", "[alert]", "[emerg]"] {
        let is_complaint = |line: &&str| line.contains(complaint) && !line.contains("is buffered");
        assert_eq!(run.stderr.lines().find(is_complaint), None, "{run}");
    }
    run.stdout
}

fn nginx_serves(platform: Platform) {
    serves("nginx", platform);
}

fn nginx_mpk_serves(platform: Platform) {
    if platform.has_keys() {
        serves("nginx-mpk", platform);
    }
}

/// Each file passes from `hostfs` through `net` to `ramfs`, and is then served from there.
fn nginx_cubicles_serves_from_ramfs(platform: Platform) {
    if !platform.has_keys() || !platform.has_network() {
        return;
    }
    let configuration = fs::read_to_string(root().join("benches/nginx/nginx.conf")).unwrap();
    let sizes = || sizes().chain([8 << 20]);
    // As shipped, and with every whole page lent.
    for threshold in [None, Some("compartment.posix.window-threshold=4KiB")] {
        let run = Run::shipped("nginx-cubicles", platform)
            .file("conf/nginx.conf", &configuration)
            .options(["--mount", "conf:/etc/nginx", "--mount", "site:/www"]);
        let run = threshold.into_iter().fold(run, Run::set);
        write_files(&run.folder().join("site"), sizes());
        let (guest, port) = start(run);
        let mut client = Peer::to(port);
        for location in ["store", "."] {
            sizes().for_each(|bytes| client.fetch(location, bytes));
        }
        ends_cleanly(guest);
    }
}

fn serves(profile: &str, platform: Platform) {
    if !platform.has_network() {
        return;
    }
    let [allowed, barred] = [(); 2].map(|()| start_echo_server().to_string());
    let configuration = CONFIGURATION.replace("{allowed}", &allowed).replace("{barred}", &barred);
    let run = Run::shipped(profile, platform)
        .file("conf/nginx.conf", &configuration)
        .set(&format!("network.allow=[\"localhost:{allowed}\"]"))
        .options(["--mount", "conf:/etc/nginx", "--mount", "my site, 1:/www"]);
    write_site(&run.folder().join("my site, 1"));
    let (guest, port) = start(run);

    let mut client = Peer::to(port);
    for location in ["sent", "corked", "copied"] {
        sizes().for_each(|bytes| client.fetch(location, bytes));
        ranges_are_served(&mut client, location);
    }
    client.fetch("sent", LARGEST_BYTES);
    client.fetch("copied", LARGEST_BYTES);
    requests_are_proxied(port);
    a_client_may_leave_in_mid_file(port);
    let reply = curl(port, "/hello/world", &["--compressed"]);
    assert!(reply.contains("Content-Encoding: gzip") && reply.ends_with("Hello, world"), "{reply}");
    five_hundred_connections_see_no_error(port);

    let log = ends_cleanly(guest);
    assert!(log.contains("\"GET /hello/world HTTP/1.1\" 200"), "{log}");
}

/// The requests are all sent before the first answer is read.
fn ranges_are_served(client: &mut Peer, location: &str) {
    let ranges = [0..1, 4095..4097, 200_000_001..200_300_000, LARGEST_BYTES - 5..LARGEST_BYTES];
    for Range { start, end } in &ranges {
        let path = format!("/{location}/{LARGEST_BYTES}");
        client.send(&format!("GET {path} HTTP/1.1\r\nRange: bytes={start}-{}", end - 1), 0..0);
    }
    ranges.into_iter().for_each(|range| client.expect("206 Partial Content", range, location));
}

fn requests_are_proxied(port: u16) {
    let mut client = Peer::to(port);
    for bytes in [0, 1, PROXIED_BYTES] {
        client.fetch("inner", bytes);
        client.fetch("unix", bytes);
        client.send("POST /outer/ HTTP/1.1", 0..bytes);
        client.expect("200 OK", 0..bytes, "the host's echo");
    }
    client.send("POST /barred/ HTTP/1.1", 0..1);
    assert_eq!(client.head().0, "HTTP/1.1 502 Bad Gateway");
}

fn a_client_may_leave_in_mid_file(port: u16) {
    for location in ["sent", "copied"] {
        let mut client = Peer::to(port);
        client.send(&format!("GET /{location}/{LARGEST_BYTES} HTTP/1.1"), 0..0);
        assert_eq!(client.head().1, LARGEST_BYTES);
        // Others are served while it does not read.
        Peer::to(port).fetch(location, 4097);
    }
}

/// wrk says nothing of a connection that was never answered, so these are first counted one by one.
fn five_hundred_connections_see_no_error(port: u16) {
    let mut clients: Vec<_> = (0..500).map(|_| Peer::to(port)).collect();
    clients.iter_mut().for_each(|client| client.send("GET /sent/4097 HTTP/1.1", 0..0));
    clients.into_iter().for_each(|mut client| client.expect("200 OK", 0..4097, "one of 500"));

    let mut requests = 0;
    for seconds in [3, 10, 30] {
        let url = format!("http://127.0.0.1:{port}/sent/4097");
        let options = format!("--threads 1 --connections 500 --timeout 120 --duration {seconds}");
        let report = output(Command::new("wrk").args(options.split(' ')).arg(url));
        assert!(!report.contains("Socket errors") && !report.contains("Non-2xx"), "{report}");
        let count = report.lines().find_map(|line| line.split_once(" requests in "));
        requests += count.unwrap().0.trim().parse::<u64>().unwrap();
        if requests >= 1000 {
            return;
        }
    }
    panic!("wrk made only {requests} requests");
}

fn it_works_as_shipped(platform: Platform) {
    if !platform.has_network() {
        return;
    }
    let (guest, port) = start(Run::shipped("nginx", platform));
    let page = fs::read_to_string(root().join("profiles/nginx/www/index.html")).unwrap();
    let reply = curl(port, "/", &[]);
    assert!(reply.contains("Content-Type: text/html") && reply.ends_with(&page), "{reply}");
    ends_cleanly(guest);

    let run = Run::shipped("nginx", platform).file("site/a b/index.html", "mine");
    let (guest, port) = start(run.options(["--mount", "site:/www"]));
    assert!(curl(port, "/a%20b", &["--location"]).ends_with("\r\n\r\nmine"));
    assert!(curl(port, "/index.html", &[]).starts_with("HTTP/1.1 404"));
    fs::write(guest.folder().join("site/index.html"), "new").unwrap();
    assert!(curl(port, "/", &[]).ends_with("\r\n\r\nnew"));
    ends_cleanly(guest);

    // A daemon's first process ends, and so does the run.
    Run::shipped("nginx", platform).arguments(["-c", "nginx.conf"]).finish().assert_status(0);
}

fn a_master_keeps_four_workers(platform: Platform) {
    if !platform.has_network() || !platform.has_keys() {
        return;
    }
    let configuration = "
        user www-data;
        error_log stderr notice;
        worker_processes 4;
        events {}
        http {
            access_log off;
            limit_req_zone $server_port zone=once:64k rate=1r/m;
            server {
                listen 80;
                location /worker { return 200 $pid; }
                location /once { limit_req zone=once; empty_gif; }
            }
        }";
    let run = Run::shipped("nginx-mpk", platform)
        .file("conf/nginx.conf", configuration)
        .options(["--mount", "conf:/etc/nginx"]);
    let (guest, port) = start(run.arguments(["-g", "daemon off;"]));
    let ask = |path: &str| {
        let mut client = Peer::to(port);
        client.send(&format!("GET {path} HTTP/1.1"), 0..0);
        let (status, bytes) = client.head();
        let mut body = vec![0; bytes];
        client.0.read_exact(&mut body).unwrap();
        (status, body)
    };
    let mut workers = BTreeSet::new();
    wait_until(|| {
        workers.insert(ask("/worker").1);
        if workers.len() == 4 { Ok(()) } else { Err(format!("only {workers:?} have answered")) }
    });
    // They count requests in memory that they share.
    let served = (0..40).filter(|_| ask("/once").0.contains("200 OK")).count();
    assert!((1..=2).contains(&served), "{served}");

    let run = guest.terminate();
    run.assert_ending(0, "application", "exit");
    assert_eq!(run.stderr.matches("exited with code 0").count(), 4, "{run}");
    for complaint in ["not implemented", "[crit]", "[alert]", "[emerg]"] {
        assert!(!run.stderr.contains(complaint), "{run}");
    }
}
