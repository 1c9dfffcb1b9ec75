//! The table against the manual, and calls made by number.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::string::String;
use std::{env, format, fs};

use linux_raw_sys::general as linux;
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use super::run_plain;
use super::table::{Run, all};
use crate::errno::{EBADF, EFAULT, ENOSYS, Result};
use crate::memory::Pointer;
use crate::thread::Thread;
use crate::thread::testing::{MEMORY_BYTES, threads};
use abi::system_calls::name_of;

const MANUAL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../docs/system-calls.md");
const MARKER: &str = "<!-- The rest is generated from crates/os/posix/src/calls/table/. -->\n";

fn implemented() -> usize {
    all().filter(|call| !call.is_inert).count()
}

fn generated_part() -> String {
    let all: std::vec::Vec<_> = all().collect();
    let mut text = format!(
        "\n{} calls are implemented. Another {}, marked †, only refuse or only check their \
         arguments.\nThose marked * always trap.\n",
        implemented(),
        all.len() - implemented()
    );
    for calls in all.chunk_by(|a, b| a.topic_and_note.0 == b.topic_and_note.0) {
        let topic = calls[0].topic_and_note.0;
        write!(
            text,
            "\n### {topic}\n\n| Call | Number | Differences from Linux |\n| --- | --- | --- |\n"
        )
        .unwrap();
        for call in calls {
            let name = name_of(call.number.into()).unwrap();
            let mark = match call.run {
                Run::Trapped(_) => "*",
                Run::Plain(_) if call.is_inert => "†",
                Run::Plain(_) => "",
            };
            writeln!(text, "| `{name}`{mark} | {} | {} |", call.number, call.topic_and_note.1)
                .unwrap();
        }
    }
    text
}

#[test]
fn the_manual_matches_the_table() {
    let manual = fs::read_to_string(MANUAL).unwrap();
    let (introduction, listed) = manual.split_once(MARKER).unwrap();
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write(MANUAL, format!("{introduction}{MARKER}{}", generated_part())).unwrap();
    } else {
        assert!(listed == generated_part(), "run `UPDATE_DOCS=1 cargo test -p caisson-posix`");
    }
}

#[test]
fn at_least_200_calls_do_work() {
    assert!(implemented() >= 200, "only {}", implemented());
    assert!(all().any(|call| call.number == linux::__NR_pkey_free && call.is_inert));
}

#[test]
fn names_are_at_their_numbers() {
    assert_eq!(name_of(linux::__NR_read.into()), Some("read"));
    assert_eq!(name_of(linux::__NR_rseq.into()), Some("rseq"));
    assert_eq!(name_of(linux::__NR_faccessat2.into()), Some("faccessat2"));
    assert_eq!([name_of(400), name_of(u64::MAX)], [None; 2]);
}

fn call<const N: usize>(thread: &Thread, number: u32, given: [u64; N]) -> Result<u64> {
    let arguments = core::array::from_fn(|index| given.get(index).copied().unwrap_or(0));
    run_plain(thread, number.into(), &arguments).unwrap()
}

#[test]
fn a_bad_pointer_loses_no_data_and_leaks_no_descriptor() {
    let ([thread], base) = threads();
    let (good, bad) = (base.address(), &raw const *thread as u64);
    assert_eq!(call(&thread, linux::__NR_pipe, [bad]), Err(EFAULT));
    assert_eq!(call(&thread, linux::__NR_close, [0]), Err(EBADF));
    assert_eq!(call(&thread, linux::__NR_pipe, [good]), Ok(0));
    assert_eq!(call(&thread, linux::__NR_write, [1, bad, 4]), Err(EFAULT));
    assert_eq!(call(&thread, linux::__NR_write, [1, good, 4]), Ok(4));
    assert_eq!(call(&thread, linux::__NR_read, [0, bad, 4]), Err(EFAULT));
    assert_eq!(call(&thread, linux::__NR_read, [0, good, 64]), Ok(4));
}

#[test]
fn an_unknown_call_is_enosys() {
    let ([thread], _) = threads();
    for number in [linux::__NR_ptrace, 400, u32::MAX] {
        assert_eq!(call(&thread, number, []), Err(ENOSYS));
    }
}

/// On the host nothing can be mapped and a sleep fails at once, so this covers the rest.
#[test]
fn no_arguments_make_a_call_panic() {
    /// These would end the run, put a socket in a static, and fill the host's memory.
    const LEFT_OUT: [u32; 3] = [linux::__NR_exit_group, linux::__NR_socket, linux::__NR_fallocate];
    const EDGES: [u64; 10] = [
        64,
        4096,
        1 << 32,
        u64::MAX,
        u32::MAX as u64,
        i32::MAX as u64,
        i64::MAX as u64,
        i64::MIN as u64,
        u64::MAX - 4095,
        linux::AT_FDCWD as u64,
    ];
    let mut random = TestRng::deterministic_rng(RngAlgorithm::XorShift);
    let calls = all().filter(|it| !LEFT_OUT.contains(&it.number));
    let mut succeeded = BTreeSet::new();
    for _ in 0..100 {
        let ([thread], base) = threads();
        let base = base.address();
        let path = base + MEMORY_BYTES as u64 - 2;
        thread.write(Pointer::new(path), b"f\0").unwrap();
        let _ = call(&thread, linux::__NR_open, [path, (linux::O_CREAT | linux::O_RDWR).into()]);
        call(&thread, linux::__NR_pipe, [base]).unwrap();
        call(&thread, linux::__NR_socketpair, [1, 1, 0, base]).unwrap();
        call(&thread, linux::__NR_epoll_create1, []).unwrap();
        let mut value = || match (random.next_u64() % 8, random.next_u64()) {
            (0, _) => 0,
            (1..=3, any) => any % 9,
            (4 | 5, any) => EDGES[any as usize % EDGES.len()],
            (_, any) if any % 5 == 0 => path,
            (_, any) => base + any % 32 * 8,
        };
        for entry in calls.clone().chain(calls.clone().rev()) {
            thread.write(Pointer::new(base), &[(); 48].map(|()| value())).unwrap();
            for _ in 0..2 {
                if let Some(Ok(_)) =
                    run_plain(&thread, entry.number.into(), &[(); 6].map(|()| value()))
                {
                    succeeded.insert(entry.number);
                }
            }
        }
    }
    assert!(
        succeeded.len() > all().count() / 2,
        "only {} calls got past their checks",
        succeeded.len()
    );
}
