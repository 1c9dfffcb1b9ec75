//! Debian's servers, unmodified, answer in a guest as they do on the host.

use std::fmt::Debug;
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, UNIX_EPOCH};

use harness::redis::{Client, Reply};
use harness::{Platform, Run, connect, free_port, wait_until};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

harness::on_each_platform!(nginx_with_four_workers, lighttpd, apache_prefork, redis_server);

const NGINX: &str = r#"
daemon off;
worker_processes 4;
pid {state}/nginx.pid;
events {}
http {
    access_log off;
    client_body_temp_path {state}/body; proxy_temp_path {state}/proxy;
    fastcgi_temp_path {state}/fastcgi; uwsgi_temp_path {state}/uwsgi; scgi_temp_path {state}/scgi;
    limit_conn_zone $server_name zone=shared:1m;
    server {
        listen {address}:{port};
        root {site};
        sendfile on;
        limit_conn shared 100;
        location /script.cgi { proxy_pass http://unix:{state}/inner.sock; }
    }
    server {
        listen unix:{state}/inner.sock;
        return 200 "$request_method $args $content_length";
    }
}
"#;

const LIGHTTPD: &str = r#"
server.bind = "{address}"
server.port = {port}
server.document-root = "{site}"
server.upload-dirs = ("{state}")
server.modules = ("mod_cgi")
cgi.assign = (".cgi" => "")
etag.use-inode = "disable"
"#;

const APACHE: &str = r#"
ServerRoot /usr/lib/apache2
LoadModule mpm_prefork_module modules/mod_mpm_prefork.so
LoadModule authz_core_module modules/mod_authz_core.so
LoadModule cgi_module modules/mod_cgi.so
ServerName localhost
Listen {address}:{port}
User www-data
Group www-data
DefaultRuntimeDir {state}
PidFile {state}/apache.pid
ErrorLog {state}/errors
Mutex sysvsem
StartServers 3
DocumentRoot {site}
<Files *.cgi>
    Options ExecCGI
    SetHandler cgi-script
</Files>
"#;

const REDIS: &str = "
bind {address}
port {port}
protected-mode no
dir {state}
enable-debug-command yes
";

const SCRIPT: &str = r#"#!/bin/sh
answer="$REQUEST_METHOD $QUERY_STRING $(head -c "${CONTENT_LENGTH:-0}" | tr a-z A-Z)"
printf 'Content-Type: text/plain\nContent-Length: %d\n\n%s' ${#answer} "$answer"
"#;

/// Each with the status that it must get.
const REQUESTS: [(&str, u16); 6] = [
    ("GET /page.txt HTTP/1.0\r\n\r\n", 200),
    ("GET /large.txt HTTP/1.0\r\n\r\n", 200),
    ("GET /large.txt HTTP/1.1\r\nHost: a\r\nConnection: close\r\nRange: bytes=7-70\r\n\r\n", 206),
    ("GET /absent HTTP/1.0\r\n\r\n", 404),
    ("GET /script.cgi?query HTTP/1.0\r\n\r\n", 200),
    ("POST /script.cgi HTTP/1.0\r\nContent-Length: 4\r\n\r\nbody", 200),
];
const CLIENTS: usize = 4;

/// A folder that a server can use after it has given up root.
fn open_folder(mode: u32) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::set_permissions(&folder, Permissions::from_mode(mode)).unwrap();
    folder
}

/// Stopped on drop, so that it takes its workers with it.
struct OnHost(Child);

impl Drop for OnHost {
    fn drop(&mut self) {
        let _ = kill_process(Pid::from_child(&self.0), Signal::TERM);
        let _ = self.0.wait();
    }
}

/// Runs `command`, with the configuration's path after it, on the host and then in a guest.
fn compare<T: PartialEq + Debug>(
    platform: Platform,
    command: &[&str],
    configuration: &str,
    ask: fn(u16) -> T,
) {
    if !platform.runs_binaries() {
        return;
    }
    let (site, state) = (open_folder(0o755), open_folder(0o777));
    let large: String = (0..100_000).map(|number| format!("{number}\n")).collect();
    for (name, text) in [("page.txt", "Hello\n"), ("large.txt", &large), ("script.cgi", SCRIPT)] {
        let mut file = File::create(site.path().join(name)).unwrap();
        file.write_all(text.as_bytes()).unwrap();
        file.set_permissions(Permissions::from_mode(0o755)).unwrap();
        // Apache marks the ETag of a file as weak in the second that it is written.
        file.set_modified(UNIX_EPOCH + Duration::from_secs(1_000_000_000)).unwrap();
    }
    let configure = |address: &str, port: u16, seen_site: &Path, seen_state: &Path| {
        let text = configuration
            .replace("{address}", address)
            .replace("{port}", &port.to_string())
            .replace("{site}", seen_site.to_str().unwrap())
            .replace("{state}", seen_state.to_str().unwrap());
        fs::write(site.path().join("server.conf"), text).unwrap();
        seen_site.join("server.conf").to_str().unwrap().to_owned()
    };

    let port = free_port();
    let file = configure("127.0.0.1", port, site.path(), state.path());
    let mut on_host = Command::new("timeout");
    on_host.arg("240").args(command).arg(file).stdout(Stdio::null()).stderr(Stdio::null());
    let server = OnHost(on_host.spawn().unwrap());
    let expected = ask(port);
    drop(server);

    let port = free_port();
    let file = configure("0.0.0.0", port, Path::new("/site"), Path::new("/tmp"));
    let guest = Run::binary(command[0], platform)
        .options(["--mount", &format!("{}:/site", site.path().display())])
        .port(port, port)
        .arguments(command[1..].iter().chain([&&*file]))
        .start();
    assert_eq!(ask(port), expected);
    let run = guest.terminate();
    // lighttpd exits with 1 if it has not yet seen the last client hang up.
    let status = i32::from(run.status == 1 && command[0].ends_with("lighttpd"));
    run.assert_ending(status, "application", "exit");
}

fn exchange(port: u16, request: &str) -> io::Result<String> {
    let (mut stream, mut answer) = (connect(port)?, String::new());
    stream.write_all(request.as_bytes())?;
    stream.read_to_string(&mut answer)?;
    if answer.is_empty() { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(answer) }
}

/// The answers that several clients get at once, without the headers that depend on timing.
fn browse(port: u16) -> Vec<Vec<String>> {
    wait_until(|| exchange(port, REQUESTS[0].0));
    // Apache gives the length of a script's output only if the script has ended in time.
    let is_steady =
        |line: &&str| !line.starts_with("Date:") && !line.starts_with("Content-Length:");
    let client = || {
        Vec::from_iter(REQUESTS.map(|(request, status)| {
            let answer = exchange(port, request).unwrap();
            assert_eq!(answer.split(' ').nth(1), Some(&*status.to_string()), "{request}{answer}");
            answer.split_inclusive('\n').filter(is_steady).collect()
        }))
    };
    thread::scope(|scope| [(); CLIENTS].map(|()| scope.spawn(client)).map(|it| it.join().unwrap()))
        .into()
}

fn nginx_with_four_workers(platform: Platform) {
    compare(platform, &["/usr/sbin/nginx", "-c"], NGINX, browse);
}

fn lighttpd(platform: Platform) {
    compare(platform, &["/usr/sbin/lighttpd", "-D", "-f"], LIGHTTPD, browse);
}

fn apache_prefork(platform: Platform) {
    compare(platform, &["/usr/sbin/apache2", "-DFOREGROUND", "-f"], APACHE, browse);
}

/// Fills a database, has a forked child write it out in each format, and loads it from each.
fn save_and_load(port: u16) -> Vec<Reply> {
    wait_until(|| exchange(port, "QUIT\r\n"));
    let mut client = Client::connect(port);
    let steps = [
        "DEBUG POPULATE 2000",
        "RPUSH list a b c",
        "EVAL return(redis.call('incrby','count',7)) 0",
        "DEBUG DIGEST",
        "BGSAVE",
        "DEBUG RELOAD NOSAVE",
        "DEBUG DIGEST",
        "CONFIG SET appendonly yes",
        "DEBUG LOADAOF",
        "DEBUG DIGEST",
    ];
    let replies = steps.map(|command| {
        let reply = client.call(command);
        assert!(!matches!(reply, Reply::Error(_)), "{command}: {reply:?}");
        wait_until(|| {
            match client.info("rdb_bgsave_in_progress") + client.info("aof_rewrite_in_progress") {
                0 => Ok(()),
                _ => Err("a child is still writing"),
            }
        });
        reply
    });
    assert!(replies[3] == replies[6] && replies[3] == replies[9], "{replies:?}");
    replies.into()
}

fn redis_server(platform: Platform) {
    compare(platform, &["/usr/bin/redis-server"], REDIS, save_and_load);
}
