//! `--gdb`: says how to attach to each VM.

use std::io;
use std::net::{Ipv4Addr, TcpListener};

use backend::debugging::GDB_SCRIPT_FILE;
use rustix::process::Pid;

use crate::options::Options;

/// That of QEMU's own `-s`, which debuggers are often set up for.
const USUAL_PORT: u16 = 1234;

/// A socket for the stub of VM `number`'s QEMU.
pub(crate) fn listen(options: &Options, number: usize) -> io::Result<TcpListener> {
    let listen = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    let listener = listen(USUAL_PORT + number as u16).or_else(|_| listen(0))?;
    let image = options.images[number].to_string_lossy();
    advise(options, number, &[&image, "-ex", &format!("target remote {}", listener.local_addr()?)]);
    Ok(listener)
}

pub(crate) fn name_process(options: &Options, number: usize, process: Pid) {
    let id = process.as_raw_pid().to_string();
    advise(options, number, &["-p", &id, "-ex", "handle SIGSTOP noprint"]);
}

/// Only the application's VM is held, since the others do nothing until it calls them.
fn advise(options: &Options, number: usize, arguments: &[&str]) {
    let script = options.images[number].with_file_name(GDB_SCRIPT_FILE);
    let script = script.to_str().filter(|_| script.is_file());
    let words = arguments.iter().copied().chain(script.into_iter().flat_map(|it| ["-x", it]));
    let words = shlex::try_join(words).expect("a path holds no NUL");
    let state = match number {
        0 => "waiting for a debugger".into(),
        _ => format!("the VM of `{}` is running", options.vm(number).name),
    };
    crate::notice(format_args!("{state}; attach with: gdb {words}"));
}
