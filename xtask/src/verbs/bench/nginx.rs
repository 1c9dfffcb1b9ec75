//! `bench nginx-native`: nginx serving many small files to wrk, against the host's own.

use std::path::{Path, PathBuf};
use std::{fs, io};

use tempfile::TempDir;

use super::process::pinned;
use super::server::Server;
use super::sqlite::MEMORY_FOLDER;
use super::subject::Subject;
use super::table::{Table, Target};
use super::throughput::{self, Sample};
use super::{Benchmark, Effort, Machine, redis, unexpected};
use crate::failure::Failure;
use crate::host::{self, Need};

pub const NATIVE: Benchmark = Benchmark {
    name: "nginx-native",
    needs: &[Need::Rust, Need::C, Need::Baselines, Need::Nginx],
    default_rounds: 12,
    run,
};

const TARGET: Target = Target::AtLeast(1.3);
pub const FILES: u32 = 1000;
const FILE_BYTES: usize = 1 << 10;
const CONNECTIONS: u32 = 30;

const CONFIGURATION: &str = "benches/site/nginx.conf";
const WRITING: &str = "write the files to serve";
const SCRIPT: &str = "benches/site/random-file.lua";
/// The servers in the configuration: what a row calls each, and its port.
pub const SERVERS: [(&str, u16); 2] = [("sendfile", 80), ("read and write", 81)];
/// The site is the working folder, so that every nginx walks paths of the same length.
pub const ARGUMENTS: [&str; 6] =
    ["-p", "./", "-c", "conf/nginx.conf", "-g", "daemon off; master_process off;"];

/// A folder in memory with the configuration and the files to serve. Removed on drop.
pub struct Site {
    folder: TempDir,
    files: u32,
}

impl Site {
    pub fn new(files: u32) -> Result<Self, Failure> {
        let folder = tempfile::tempdir_in(MEMORY_FOLDER).map_err(Failure::during(WRITING))?;
        let site = Self { folder, files };
        site.write(site.folder.path()).map_err(Failure::during(WRITING))?;
        Ok(site)
    }

    /// Each file's path in a guest, and its contents.
    pub fn contents(&self) -> io::Result<Vec<(PathBuf, Vec<u8>)>> {
        let page =
            |number| (format!("/www/{number}").into(), format!("{number:FILE_BYTES$}").into());
        let configuration =
            ("/conf/nginx.conf".into(), fs::read(crate::root().join(CONFIGURATION))?);
        Ok((0..self.files).map(page).chain([configuration]).collect())
    }

    fn write(&self, folder: &Path) -> io::Result<()> {
        ["conf", "www", "tmp"].iter().try_for_each(|name| fs::create_dir_all(folder.join(name)))?;
        self.contents()?.iter().try_for_each(|(path, contents)| {
            fs::write(folder.join(path.strip_prefix("/").unwrap_or(path)), contents)
        })
    }

    /// Builds `profile` with the site embedded, and further `overrides`.
    pub fn image(&self, profile: &str, overrides: &[&str]) -> Result<Subject, Failure> {
        // From a folder with a new name, each run would leave another image in the cache.
        let copy = crate::home::cache().join(format!("site-{}", self.files));
        self.write(&copy).map_err(Failure::during(WRITING))?;
        let [conf, www] = ["conf", "www"].map(|name| copy.join(name));
        let mounts = embedding(&[("/conf", &conf), ("/www", &www)]);
        let arguments = format!("app.args={ARGUMENTS:?}");
        Subject::image(profile, profile, &[&[&*mounts, &arguments], overrides].concat())
    }

    /// Starts a guest, or else the host's nginx, and warms it up.
    pub fn start(&self, machine: &Machine, subject: &Subject) -> io::Result<Server> {
        let mut server = match &subject.guest {
            Some(guest) => Server::guest(&mut guest.server(machine))?,
            None => {
                let mut native = pinned("nginx", machine.server_cpu);
                native.env("PATH", host::search_path()).current_dir(self.folder.path());
                Server::native(native.args(ARGUMENTS))?
            }
        };
        let [(_, port), _] = SERVERS;
        server.await_listener(port)?;
        self.sample(machine, &mut server, port).map(|_| server)
    }

    /// A second of requests for files picked at random, from the one of [`SERVERS`] at `port`.
    pub fn sample(&self, machine: &Machine, server: &mut Server, port: u16) -> io::Result<Sample> {
        let script = format!("--script={}", crate::root().join(SCRIPT).display());
        let url = format!("http://{}:{port}/", server.address);
        wrk(machine, server, CONNECTIONS, &[script, url, self.files.to_string()])
    }

    pub(super) fn table(
        &self,
        benchmark: &Benchmark,
        machine: &Machine,
        effort: Effort,
        subjects: &[Subject],
    ) -> Result<Table, Failure> {
        let files = self.files;
        let title = format!("nginx, {files} files of 1 KiB, {CONNECTIONS} connections kept alive");
        let samples = throughput::measure(
            ("nginx", effort.rounds),
            subjects,
            SERVERS,
            |subject| self.start(machine, subject),
            |server, (_, port)| self.sample(machine, server, port),
        )?;
        let rows = SERVERS.iter().zip(&samples).flat_map(|((name, _), samples)| {
            throughput::rows(&format!("{name}, "), subjects, samples, "Requests/s")
        });
        let (benchmark, unit) = (benchmark.name, "Requests/s of server CPU");
        Ok(Table { benchmark, title, unit, rows: rows.collect() })
    }
}

fn run(machine: &Machine, effort: Effort) -> Result<Vec<Table>, Failure> {
    let site = Site::new(FILES)?;
    let subjects = [
        Subject::native(redis::NATIVE),
        site.image("nginx", &[])?,
        site.image("nginx-mpk", &[])?.aiming(TARGET),
    ];
    Ok(vec![site.table(&NATIVE, machine, effort, &subjects)?])
}

/// The override that gives an image these folders, each at its place, and no others.
pub fn embedding(folders: &[(&str, &Path)]) -> String {
    let mount = |(guest, folder): &(&str, &Path)| {
        let folder = serde_json::Value::from(folder.to_string_lossy());
        format!("{{ guest = \"{guest}\", embed = {folder} }}")
    };
    format!("mount=[{}]", Vec::from_iter(folders.iter().map(mount)).join(", "))
}

/// A second of wrk, whose command line ends with `arguments`.
pub fn wrk(
    machine: &Machine,
    server: &mut Server,
    connections: u32,
    arguments: &[String],
) -> io::Result<Sample> {
    counted_wrk(machine, server, connections, arguments).map(|(_, sample)| sample)
}

/// Also gives the number of requests.
pub fn counted_wrk(
    machine: &Machine,
    server: &mut Server,
    connections: u32,
    arguments: &[String],
) -> io::Result<(f64, Sample)> {
    let mut client = pinned("wrk", machine.client_cpu);
    client.args(["--threads", "1", "--duration", "1s", "--connections", &connections.to_string()]);
    let load = server.serve(client.args(arguments))?;
    let (requests, per_second) = requests(&load.output)
        .ok_or_else(|| server.abandon(&unexpected("requests that all succeeded", &load.output)))?;
    let per_cpu_second = requests / load.server_cpu_time.as_secs_f64();
    Ok((requests, Sample { per_cpu_second, per_second }))
}

/// How many requests wrk made, and how many in a second, if none failed.
fn requests(output: &str) -> Option<(f64, f64)> {
    let count = output.lines().find_map(|line| Some(line.split_once(" requests in ")?.0))?;
    let rate = output.lines().find_map(|line| line.strip_prefix("Requests/sec:"))?;
    let failed = ["Non-2xx", "Socket errors"].iter().any(|words| output.contains(words));
    let figures = (count.trim().parse().ok()?, rate.trim().parse().ok()?);
    Some(figures).filter(|&(count, _)| count > 0.0 && !failed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_counts_only_if_every_request_succeeded() {
        let output = "  900 requests in 1.00s, 1.10MB read\nRequests/sec:    899.50\n";
        assert_eq!(requests(output), Some((900.0, 899.5)));
        assert_eq!(requests(&format!("{output}  Non-2xx or 3xx responses: 900\n")), None);
        assert_eq!(requests(&output.replace("900", "0")), None);
    }

    #[test]
    fn a_site_has_distinct_files_of_one_size() {
        let site = Site::new(11).unwrap();
        let read = |number| fs::read(site.folder.path().join(format!("www/{number}"))).unwrap();
        let files: std::collections::BTreeSet<_> = (0..11).map(read).collect();
        assert_eq!(Vec::from_iter(files.iter().map(Vec::len)), [FILE_BYTES; 11]);
    }
}
