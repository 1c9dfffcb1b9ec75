//! The table against the manual, and calls made by number.

use std::fmt::Write;
use std::string::String;
use std::{env, format, fs};

use linux_raw_sys::general as linux;

use super::names::name_of;
use super::run_plain;
use super::table::{CALLS, Run};
use crate::errno::{EBADF, EFAULT, ENOSYS, Result};
use crate::thread::Thread;
use crate::thread::testing::threads;

const MANUAL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../docs/system-calls.md");
const MARKER: &str = "<!-- The rest is generated from crates/os/posix/src/calls/table.rs. -->\n";

fn generated_part() -> String {
    let mut text =
        format!("\n{} calls are implemented. Those marked * always trap.\n", CALLS.len());
    for calls in CALLS.chunk_by(|a, b| a.topic_and_note.0 == b.topic_and_note.0) {
        let topic = calls[0].topic_and_note.0;
        write!(
            text,
            "\n### {topic}\n\n| Call | Number | Differences from Linux |\n| --- | --- | --- |\n"
        )
        .unwrap();
        for call in calls {
            let name = name_of(call.number.into()).unwrap();
            let mark = if matches!(call.run, Run::Trapped(_)) { "*" } else { "" };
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
    for number in [linux::__NR_fork, 400, u32::MAX] {
        assert_eq!(call(&thread, number, []), Err(ENOSYS));
    }
}
