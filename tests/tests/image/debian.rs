//! Debian's own programs, unmodified, print in a guest just what they print on the host.

use std::process::{Command, Stdio};

use harness::{Platform, Run, output};

harness::on_each_platform!(
    bash_and_coreutils_do_as_on_the_host,
    python_does_as_on_the_host,
    make_and_gcc_build_the_same_program,
    other_programs_do_as_on_the_host
);

const PATH: &str = "/usr/sbin:/usr/bin:/sbin:/bin";

/// Runs a script in an empty folder on the host and in a guest, and compares what it prints.
#[track_caller]
fn compare(platform: Platform, script: &str) {
    if !platform.runs_binaries() {
        return;
    }
    let (scratch, script) = (tempfile::tempdir().unwrap(), format!("set -eu; cd; {script}"));
    let mut native = Command::new("timeout");
    native.args(["120", "/bin/bash", "-c", &script]).stdin(Stdio::null());
    let expected = output(native.env_clear().env("PATH", PATH).env("HOME", scratch.path()));
    assert!(!expected.is_empty(), "the script shows nothing");
    let run = Run::binary("/bin/bash", platform).options(["--env", &format!("PATH={PATH}")]);
    let run = run.arguments(["-c", &script]).timeout_seconds(300).finish();
    assert!(
        run.status == 0 && run.stdout == expected,
        "{run}\non the host it printed:\n{expected}"
    );
}

fn bash_and_coreutils_do_as_on_the_host(platform: Platform) {
    compare(
        platform,
        r#"
        ls /usr/bin | sort | head -3
        mkdir -p a/b; seq 2000 > a/b/n; cp -a a c; ln -s b/n c/l; mv c d; chmod 640 d/b/n
        stat -c '%n %a %s %F' d/b/n d/l; readlink d/l; sort -rn d/l | head -2 | tr '\n' ,
        paste <(head -2 a/b/n) <(tail -2 a/b/n); sha256sum < a/b/n; wc -l <<< "$(cut -c1 a/b/n | uniq)"
        mkfifo pipe; (echo through a FIFO > pipe) & cat pipe; wait $!
        sleep 100 & kill $!; wait $! || echo "ended with $?"
        trap 'echo trapped' USR1; kill -USR1 $$
        timeout 0.1 sleep 100 || echo "timed out with $?"
        yes | head -1; echo "${PIPESTATUS[@]}"
        dd if=/dev/zero bs=1k count=3 status=none | od -A d; date -ud @0; rm -r a d; ls
        "#,
    );
}

fn python_does_as_on_the_host(platform: Platform) {
    compare(
        platform,
        r#"python3 - <<'END'
import functools, http.server, multiprocessing, sqlite3, subprocess, threading, urllib.request
from concurrent.futures import ThreadPoolExecutor

with ThreadPoolExecutor(8) as pool:
    print(list(pool.map(lambda n: sum(range(n * 1000)), range(8))))
with multiprocessing.Pool(2) as pool:
    print(pool.map(abs, range(-3, 3)))
print(subprocess.run("tr a-z A-Z; exit 3", shell=True, input="abc", text=True, capture_output=True))
base = sqlite3.connect("numbers.db")
print(base.execute("pragma journal_mode=wal").fetchall())
base.execute("create table t(n)")
base.executemany("insert into t values (?)", [(n,) for n in range(1000)])
base.commit()
print(subprocess.check_output(["sqlite3", "numbers.db", "select sum(n) from t"]))
open("page.html", "w").write("<p>hello")
server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, args=[0.05]).start()
with urllib.request.urlopen(f"http://127.0.0.1:{server.server_port}/page.html") as reply:
    print(reply.status, reply.headers["content-type"], reply.read())
server.shutdown()
END"#,
    );
}

fn make_and_gcc_build_the_same_program(platform: Platform) {
    compare(
        platform,
        r#"
        for n in 1 2 3 4 5; do echo "int part$n(int x) { return x * $n + 1; }" > part$n.c; done
        printf '%s\n' '#include <stdio.h>' 'int part1(int), part5(int);' \
            'int main(void) { return printf("%d\n", part5(part1(7))) < 0; }' > main.c
        echo 'main: main.o part1.o part2.o part3.o part4.o part5.o' > Makefile
        make -j4 CC=gcc CFLAGS=-O2 | sort; ./main; sha256sum main ./*.o; make
        "#,
    );
}

fn other_programs_do_as_on_the_host(platform: Platform) {
    compare(
        platform,
        r#"
        mkdir tree; seq 5000 > tree/n; echo text > tree/t
        awk '{ sum += $1 } END { print sum }' tree/n; sed -n '10~2000p' tree/n; grep -Pc '^1\d+5$' tree/n
        perl -e 'my $child = open(my $from, "-|"); $child ? print scalar reverse <$from> : print "abc"'
        find tree -type f -print0 | sort -z | xargs -0 -P2 wc -c; diff tree/t tree/n | tail -1
        for pack in gzip bzip2 xz; do $pack < tree/n | $pack -d | cksum; done
        tar -cf - tree | tar -tf - | sort; flock tree/t echo locked
        export GIT_{AUTHOR,COMMITTER}_{NAME=test,EMAIL=test@example.org,DATE='@0 +0000'}
        git -C tree init -qb main; git -C tree add .; git -C tree commit -qm first
        git -C tree gc -q; git clone -q tree copy; git -C copy log --format='%H %s'
        "#,
    );
}
