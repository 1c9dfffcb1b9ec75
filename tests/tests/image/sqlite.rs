//! Upstream SQLite, and databases that it shares with Debian's `sqlite3` through a host folder.

use std::fs;
use std::path::Path;
use std::process::Command;

use harness::{Finished, Guest, Platform, Run, output};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

harness::on_each_platform!(
    the_shell_answers_each_line_and_has_its_extensions,
    databases_pass_between_the_guest_and_debians_sqlite,
    a_file_system_in_its_own_vm_keeps_databases_whole,
    two_connections_lock_each_other_out,
    no_committed_row_is_lost_to_fifty_kills,
    speedtest1_gets_the_same_results_in_each_journal_mode,
    sqlite_cubicles_gives_back_what_it_was_given,
);

const JOURNAL_MODES: [&str; 2] = ["delete", "wal"];

/// Rows of many sizes, with an index, and with pages that have been freed.
const FILL: &str = "
    create table if not exists t(id integer primary key, body);
    create index if not exists by_body on t(body);
    insert into t(body) select randomblob(value * 7 % 6000) from generate_series(1, 400);
    delete from t where id % 5 = 0;";

const SUMMARY: &str = "
    pragma integrity_check;
    pragma journal_mode;
    select count(*), hex(sha3_query('select * from t')) from t;";

fn scratch() -> TempDir {
    tempfile::Builder::new().prefix("caisson data, ").tempdir().unwrap()
}

/// The shell, behind walls where the machine can have them.
fn shell(platform: Platform) -> Run {
    Run::shipped(if platform.has_keys() { "sqlite-mpk3" } else { "sqlite" }, platform)
}

fn with_folder(run: Run, folder: &Path, access: &str) -> Run {
    run.options(["--mount", &format!("{}:/data{access}", folder.display())])
}

fn feed(run: Run, input: &str) -> Finished {
    let mut guest = run.start();
    guest.write_input(input.as_bytes());
    guest.finish()
}

#[track_caller]
fn on_host(database: &Path, sql: &str) -> String {
    output(Command::new("sqlite3").args(["-init", "/dev/null", "-batch"]).arg(database).arg(sql))
}

fn the_shell_answers_each_line_and_has_its_extensions(platform: Platform) {
    if !platform.has_network() {
        return;
    }
    let mut guest = Run::shipped("sqlite", platform).start();
    for (question, answer) in [
        ("select sqlite_version();", "3.40.1"),
        (
            "select json_extract('{\"a\": [4, 9]}', '$.a[1]'), sqrt(16), soundex('Lee');",
            "9|4.0|L000",
        ),
        (
            "create virtual table f using fts5(x); insert into f values('a deep well'), ('dry');
             select x from f('well');",
            "a deep well",
        ),
        (
            "create virtual table r using rtree(id, low, high); insert into r values(7, 1, 3);
             select id from r where low < 2;",
            "7",
        ),
        // Far more than the cache holds, so that it is sorted in temporary files.
        (
            "pragma cache_size = 10; select count(*) from
             (select distinct randomblob(900) from generate_series(1, 3000) order by 1);",
            "3000",
        ),
        ("select datetime('now') > '2025';", "1"),
    ] {
        guest.write_input(format!("{question}\n").as_bytes());
        assert_eq!(guest.wait_for("\n"), answer);
    }
    let run = guest.finish();
    assert!(!run.assert_status(0).stderr.contains("warning"), "{run}");
    assert!(!run.stderr.contains("not implemented"), "{run}");
}

fn databases_pass_between_the_guest_and_debians_sqlite(platform: Platform) {
    if platform.has_network() {
        assert_databases_pass(|| shell(platform));
    }
}

fn a_file_system_in_its_own_vm_keeps_databases_whole(platform: Platform) {
    if !platform.has_network() {
        return;
    }
    let shell = || Run::shipped("sqlite-ept", platform);
    let in_memory = feed(shell().arguments(["/tmp/db"]), &format!("{FILL} {SUMMARY}"));
    assert!(in_memory.assert_status(0).stdout.starts_with("ok\ndelete\n320|"), "{in_memory}");
    assert_databases_pass(shell);
}

fn assert_databases_pass(shell: impl Fn() -> Run) {
    let folder = scratch();
    let in_guest = |access, name: &str, sql: &str| {
        let run = with_folder(shell(), folder.path(), access);
        feed(run.arguments([format!("/data/{name}")]), sql)
    };
    for mode in JOURNAL_MODES {
        let database = folder.path().join(mode);
        let run = in_guest(":rw", mode, &format!("pragma journal_mode = {mode}; {FILL} {SUMMARY}"));
        let summary = on_host(&database, SUMMARY);
        assert!(summary.starts_with(&format!("ok\n{mode}\n320|")), "{summary}");
        assert_eq!(run.assert_status(0).stdout, format!("{mode}\n{summary}"));

        let summary = on_host(&database, &format!("{FILL} {SUMMARY}"));
        let run = in_guest(":rw", mode, &format!("pragma mmap_size = 9999999; vacuum; {SUMMARY}"));
        assert_eq!(run.assert_status(0).stdout, format!("9999999\n{summary}"));
        assert_eq!(on_host(&database, SUMMARY), summary);
    }
    let run = in_guest("", "delete", "select count(*) > 320 from t;\ndelete from t;\n");
    assert_eq!(run.assert_says("attempt to write a readonly database").stdout, "1\n");
}

fn two_connections_lock_each_other_out(platform: Platform) {
    if !platform.has_network() {
        return;
    }
    let script = |mode| {
        format!(
            ".connection 0\n.open /data/{mode}\npragma journal_mode = {mode};
             create table t(x); begin exclusive; insert into t values('first');
.connection 1\n.open /data/{mode}
             insert into t values('refused');
             select count(*) from t;
.connection 0\ncommit;\n.connection 1
             insert into t values('second'); select group_concat(x) from t;\n"
        )
    };
    let folder = scratch();
    let run = with_folder(shell(platform), folder.path(), ":rw");
    let run = feed(run, &JOURNAL_MODES.map(script).concat());
    // Only with a write-ahead log can a reader pass a writer.
    assert_eq!(run.stdout, "delete\nfirst,second\nwal\n0\nfirst,second\n", "{run}");
    assert_eq!(run.stderr.matches("database is locked").count(), 3, "{run}");
}

fn no_committed_row_is_lost_to_fifty_kills(platform: Platform) {
    const KILLS: usize = 50;
    /// Far more transactions than a run gets through.
    const WORK: usize = 100_000;
    const ROWS_PER_COMMIT: usize = 3;
    if !platform.has_network() {
        return;
    }
    let image = shell(platform).build();
    let folder = scratch();
    let insert = "insert into t(body) values (randomblob(50)), (randomblob(5000)), (randomblob(900)); \
                  select last_insert_rowid();\n";
    fs::write(folder.path().join("work.sql"), insert.repeat(WORK)).unwrap();
    let (mut with_journal, mut recovered_rows) = (0, [0; JOURNAL_MODES.len()]);
    for kill in 0..KILLS {
        let mode = JOURNAL_MODES[kill % JOURNAL_MODES.len()];
        let recovered_rows = &mut recovered_rows[kill % JOURNAL_MODES.len()];
        // The image is launched as it is, which spares fifty checks that it is up to date.
        let (mut boot, own) = (Command::new(env!("CARGO_BIN_EXE_boot")), scratch());
        let result = own.path().join("result.json");
        boot.arg(platform.name()).args([&image, &result]).arg("network");
        boot.args(["-bail", "-init", "/dev/null", &format!("/data/{mode}")]);
        boot.env("BOOT_DATA_FOLDER", folder.path());
        let mut guest = Guest::start(boot, own, result);
        let start = format!(
            "pragma journal_mode = {mode}; pragma wal_autocheckpoint = 20;
             create table if not exists t(id integer primary key, body);
             create index if not exists by_body on t(body);
             select 'has', count(*) from t;\n.read /data/work.sql\n"
        );
        guest.write_input(start.as_bytes());
        guest.wait_for("has|");
        assert_eq!(guest.wait_for("\n"), recovered_rows.to_string(), "before kill {kill}");
        for _ in 0..=kill % 7 {
            guest.wait_for("\n");
        }
        // Moves the kill through the transaction that follows.
        std::thread::sleep(std::time::Duration::from_micros(97) * kill as u32);
        for &process in &guest.processes()[1..] {
            // One of them may end as soon as another has.
            let _ = kill_process(Pid::from_raw(process as i32).unwrap(), Signal::KILL);
        }
        let run = guest.finish();
        assert_ne!(run.status, 0, "{run}");
        let whole_lines = run.stdout.rsplit_once('\n').unwrap().0;
        let acknowledged: usize = whole_lines.lines().last().unwrap().parse().unwrap();

        // Debian's recovers a copy, and leaves the original for the next run to recover.
        let copy = scratch();
        for suffix in ["", "-journal", "-wal"] {
            let name = format!("{mode}{suffix}");
            let copied = fs::copy(folder.path().join(&name), copy.path().join(&name)).is_ok();
            with_journal += usize::from(copied && suffix == "-journal");
        }
        let sql = "pragma integrity_check; select count(*) = max(id) from t; select max(id) from t";
        let found = on_host(&copy.path().join(mode), sql);
        let rows = found.strip_prefix("ok\n1\n").and_then(|rest| rest.trim().parse::<usize>().ok());
        let is_whole = |rows| rows >= acknowledged && rows % ROWS_PER_COMMIT == 0;
        assert!(rows.is_some_and(is_whole), "kill {kill}, after row {acknowledged}: {found}");
        *recovered_rows = rows.unwrap();
    }
    assert!(with_journal > 0, "no kill came in the middle of a transaction");
}

fn speedtest1_gets_the_same_results_in_each_journal_mode(platform: Platform) {
    if !platform.has_network() {
        return;
    }
    let hashes = JOURNAL_MODES.map(|mode| {
        let run = Run::shipped("sqlite", platform).set("app.component=speedtest1");
        let run = run.arguments(["--size", "2", "--verify", "--journal", mode, "/tmp/db"]).finish();
        let hash = run.assert_status(0).stdout.split_once("Verification Hash:");
        hash.unwrap_or_else(|| panic!("{run}")).1.to_owned()
    });
    assert_eq!(hashes[0], hashes[1]);
}

/// A large file goes from the host to a database in `ramfs`, and from there back to the host.
fn sqlite_cubicles_gives_back_what_it_was_given(platform: Platform) {
    if !platform.has_keys() || !platform.has_network() {
        return;
    }
    let folder = scratch();
    let given: Vec<u8> = (0..3_000_001u32).map(|index| (index % 251) as u8).collect();
    fs::write(folder.path().join("given"), &given).unwrap();
    let script = format!(
        "{FILL} create table file as select readfile('/data/given') as body;
        pragma shrink_memory; pragma integrity_check;
        select writefile('/data/back', body) from file;"
    );
    let run = Run::shipped("sqlite-cubicles", platform).arguments(["/tmp/db", &script]);
    let run = with_folder(run, folder.path(), ":rw").finish();
    assert_eq!(run.assert_status(0).stdout, "ok\n3000001\n", "{run}");
    assert!(fs::read(folder.path().join("back")).unwrap() == given);
}
