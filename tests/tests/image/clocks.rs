//! A guest is stopped and continued while `programs/clocks.c` sleeps and watches its clocks.

use std::io::{Read, Write};
use std::thread;
use std::time::{Duration, SystemTime};

use harness::{Guest, Platform, Run, connect, wait_until};
use rustix::process::Signal;

harness::on_each_platform!(time_runs_on_while_the_process_is_stopped);

/// Shorter than a sleep, longer than one, and longer than the monitor goes without calibrating.
const STOPS: [Duration; 3] =
    [Duration::from_millis(5), Duration::from_millis(200), Duration::from_millis(1500)];
/// An idle guest is stopped in the monitor's wait, and a busy one in its own code.
const LOADS: [&[&str]; 2] = [&[], &["busy"]];
/// How far the guest's real time may be from the host's, for its boot time is only an estimate.
const BOOT_TIME_ERROR: Duration = Duration::from_secs(1);

struct Answer {
    longest_step: Duration,
    real_time: SystemTime,
}

/// Returns once every kind of sleep has ended again.
#[track_caller]
fn ask(guest: &mut Guest) -> Answer {
    guest.write_input(b"?");
    let [longest_step, since_1970] =
        [" ", "\n"].map(|end| Duration::from_millis(guest.wait_for(end).parse().unwrap()));
    Answer { longest_step, real_time: SystemTime::UNIX_EPOCH + since_1970 }
}

fn time_runs_on_while_the_process_is_stopped(platform: Platform) {
    if !platform.has_network() {
        return;
    }
    for arguments in LOADS {
        let mut guest = Run::program("clocks.c", platform).arguments(arguments).start();
        ask(&mut guest);
        for stop in STOPS {
            // As at Ctrl-Z. The tool stops itself last.
            guest.signal(Signal::TSTP);
            let processes = guest.processes();
            let stopped = || processes.iter().filter(|&&id| Guest::state_of(id).unwrap() == "T");
            wait_until(|| (stopped().count() >= 2).then_some(()).ok_or("not yet stopped"));
            thread::sleep(stop);
            let continued = SystemTime::now();
            guest.signal(Signal::CONT);

            let Answer { longest_step, real_time } = ask(&mut guest);
            assert!(longest_step >= stop.mul_f64(0.75), "a step of {longest_step:?} in {stop:?}");
            let hosts = continued - BOOT_TIME_ERROR..SystemTime::now() + BOOT_TIME_ERROR;
            assert!(hosts.contains(&real_time), "{real_time:?} is not within {hosts:?}");
        }
        guest.finish().assert_status(0);
    }
}

/// Here the machine's own clocks stand still, as they do under QEMU's `stop` and `cont`.
#[test]
fn time_does_not_go_back_when_qemu_pauses_the_machine() {
    // GDB's remote protocol: `c` with its checksum, and the byte that interrupts.
    const CONTINUE: &[u8] = b"+$c#63";
    const INTERRUPT: &[u8] = b"\x03";
    for arguments in LOADS {
        let run = Run::program("clocks.c", Platform::Qemu).arguments(arguments);
        let mut guest = run.options(["--gdb"]).start();
        guest.wait_for_diagnostic("target remote 127.0.0.1:");
        let mut stub = connect(guest.wait_for_diagnostic("'").parse().unwrap()).unwrap();
        stub.write_all(CONTINUE).unwrap();
        let mut before = ask(&mut guest).real_time;
        for stop in STOPS {
            stub.write_all(INTERRUPT).unwrap();
            // The reply that says why it stopped ends in `#` and a checksum.
            let mut byte = [0];
            while byte != *b"#" {
                stub.read_exact(&mut byte).unwrap();
            }
            thread::sleep(stop);
            stub.write_all(CONTINUE).unwrap();
            let after = ask(&mut guest).real_time;
            assert!(after > before);
            before = after;
        }
        guest.finish().assert_status(0);
    }
}
