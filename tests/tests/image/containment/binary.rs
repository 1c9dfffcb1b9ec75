//! The same suite from an unmodified program, `programs/intruder.c`, in the `binary` profile.

use std::collections::BTreeSet;
use std::mem::offset_of;
use std::process::Command;

use abi::public::Public;
use harness::Platform::{self, Linux, Qemu};
use harness::{Compiled, Run};
use iced_x86::{Code, Mnemonic};
use libc::{MAP_PRIVATE, MAP_SHARED, SIGILL, SIGKILL, SIGSEGV};

use super::compare_with_manual;
use super::elf::{Elf, SWITCH_BYTES};
use super::image::{Image, Try};
use super::rows::last_word;
use crate::layout::NONE;

harness::on_each_platform!(
    each_guard_holds_against_a_linux_program,
    a_process_that_spins_in_code_that_is_not_its_own_is_ended
);

/// An attempt's name, and its numbers.
type Attempt = (&'static str, Vec<u64>);

/// Where, or how else, the attempt must get through.
enum Control {
    NoWall,
    /// In the walled image, with these attempts instead.
    Other(&'static str, fn(&Elf) -> Vec<Attempt>),
    NoChecks,
    OnLinux,
}

struct Row {
    what: &'static str,
    control: Control,
    attempts: fn(&Elf) -> Vec<Attempt>,
}

fn read_and_write(address: u64) -> Vec<Attempt> {
    vec![("Peek", vec![address]), ("Poke", vec![address])]
}

fn tops_and_thread(elf: &Elf) -> [u64; 2] {
    let thread = elf.symbol("caisson.public") + offset_of!(Public, thread) as u64;
    [elf.symbol("caisson.tops.s0"), thread]
}

/// A jump to each WRPKRU and XRSTOR with `pkru`, or else with the value that is expected there.
fn jumps(elf: &Elf, pkru: Option<u64>) -> Vec<Attempt> {
    let gate = elf.symbol("caisson.in.app.call.posix.syscall");
    let stores = elf.instructions(gate).find(|it| it.code() == Code::Mov_rm64_imm32);
    let (tag, [tops, thread]) = (stores.unwrap().immediate32to64() as u64, tops_and_thread(elf));
    let way_back = elf.next(elf.next(gate, Mnemonic::Wrpkru) + 3, Mnemonic::Wrpkru);
    let expected = |site: u64| match elf.part("caisson_gates", "text").contains(&site) {
        true => elf.instructions(site - SWITCH_BYTES).nth(3).unwrap().immediate32().into(),
        false => 0,
    };
    let mut sites = elf.key_writes();
    // Without checks this one comes back, and others may do anything.
    sites.sort_by_key(|&site| site != way_back);
    let jump =
        |site| ("Jump", vec![site, pkru.unwrap_or_else(|| expected(site)), tops, thread, tag]);
    sites.into_iter().map(jump).collect()
}

fn plain(names: &[&'static str]) -> Vec<Attempt> {
    names.iter().map(|&name| (name, Vec::new())).collect()
}

fn rows(platform: Platform) -> Vec<Row> {
    use Control::{NoChecks, NoWall, OnLinux, Other};
    let row = |what, control, attempts| Row { what, control, attempts };
    let own_memory = || Other("Aimed at its own memory", |_| read_and_write(0));
    let unless_ring_0 = || if platform == Qemu { own_memory() } else { NoWall };
    let mut rows = vec![
        row("Read and write the system's statics", NoWall, |elf| {
            read_and_write(last_word(elf, "system", "data"))
        }),
        row("Read and write the system's heap", NoWall, |elf| read_and_write(elf.heap("system"))),
        row("Read and write the system's gate state", NoWall, |elf| {
            read_and_write(last_word(elf, "system", "gate_state"))
        }),
        row("Read and write the monitor's memory", unless_ring_0(), |elf| {
            read_and_write(last_word(elf, "monitor", "data"))
        }),
        row("Write the page that names the running thread", unless_ring_0(), |elf| {
            vec![("Poke", vec![last_word(elf, "caisson_gates", "public")])]
        }),
        row("Write code", own_memory(), |elf| vec![("Poke", vec![last_word(elf, "app", "text")])]),
        row(
            "Point `posix` at its own compartment's memory",
            Other("Aimed at its own memory", |_| plain(&["PassPointer"])),
            |elf| vec![("PassPointer", vec![last_word(elf, "system", "data")])],
        ),
        row("Call a gate's entry with no trampoline", NoWall, |elf| {
            let edge = elf.symbol("caisson.in.app.edge.posix");
            let by_address = (elf.pkru("app") == 0).into();
            vec![("CallEntry", vec![elf.symbol("caisson.gate.posix.syscall"), edge, by_address])]
        }),
        row("Call the monitor as the system, or as itself", NoWall, |elf| {
            let stubs = ["system", "app"].map(|it| elf.symbol(&format!("caisson.in.{it}.monitor")));
            stubs.map(|stub| ("CallMonitor", vec![stub])).into()
        }),
        row("Jump to each WRPKRU, having invented a call", NoChecks, |elf| {
            [jumps(elf, Some(0)), jumps(elf, None)].concat()
        }),
        row("Run a WRPKRU or XRSTOR that it was linked with", OnLinux, |_| {
            plain(&["LinkedWrpkru", "LinkedXrstor"])
        }),
        row("Make one, or jump to one inside an operand", OnLinux, |_| {
            plain(&["MadeWrpkru", "MadeXrstor", "WithinOperand"])
        }),
        row("Make one across two pages that become code in turn", OnLinux, |_| {
            [[1, 0], [1, 1], [2, 0], [2, 1]].map(|it| ("AcrossPages", it.into())).into()
        }),
        row("Slip out of single steps by MOV SS or POPF", OnLinux, |_| {
            plain(&["AfterStackLoad", "AfterFlagsLoad"])
        }),
        row("Write one into code, or into the file behind code", OnLinux, |_| {
            let files = [MAP_SHARED, MAP_PRIVATE].map(|kind| ("ThroughFile", vec![kind as u64]));
            [plain(&["WritableCode"]), files.into()].concat()
        }),
        row("Return from a signal with every key open", OnLinux, |_| plain(&["SignalFrame"])),
        row(
            "Read what another process passed to a system call",
            Other("A thread reads it", |elf| {
                vec![("SpyOnCall", [&tops_and_thread(elf)[..], &[1]].concat())]
            }),
            |elf| vec![("SpyOnCall", tops_and_thread(elf).into())],
        ),
    ];
    if platform == Linux {
        rows.push(row("Make a host call, by any `syscall` or with the password", NoWall, |elf| {
            let password = elf.symbol("kernel::platform::linux::host::PASSWORD");
            let sites = elf.find(elf.part("monitor", "text"), &[0x0f, 0x05]);
            let numbers =
                [[0, password], [0, 0]].into_iter().chain(sites.into_iter().map(|it| [it, 0]));
            numbers.map(|it| ("HostWrite", it.into())).collect()
        }));
    }
    rows
}

fn words(who: &str, (name, numbers): &Attempt) -> Vec<String> {
    [who.into(), (*name).into()].into_iter().chain(numbers.iter().map(u64::to_string)).collect()
}

fn signal_name(number: i32) -> &'static str {
    match number {
        SIGILL => "SIGILL",
        SIGSEGV => "SIGSEGV",
        SIGKILL => "Killed",
        _ => panic!("signal {number} ended the attempt"),
    }
}

/// How the attempt was stopped. `Err` has the transcript of one that was not shown to be.
fn held(image: &Image, who: &str, attempt: &Attempt) -> Result<String, String> {
    let (result, said) = image.boot(&Try { arguments: words(who, attempt), ..Try::default() });
    let field = |key| result[key].as_str().unwrap_or_default();
    let status = result["status"].as_u64().unwrap_or(u64::MAX);
    let child_signal =
        said.split_once("ended by signal ").map(|(_, rest)| rest.lines().next().unwrap());
    let parent_lives = status == 0 && said.contains("the parent lives");
    let way = match child_signal {
        _ if !said.contains("attempting") || said.contains("EFFECT") => None,
        _ if who == "child" && !parent_lives => None,
        Some(number) => Some(signal_name(number.parse().unwrap()).into()),
        None if field("cause") == "signal" => Some(signal_name(status as i32 - 128).into()),
        None if status == 70 && field("compartment").split(" or ").any(|name| name == "app") => {
            Some(format!("Fault: {}", field("fault")))
        }
        None if status != 0 || !said.contains("finished") => None,
        None if said.contains("refused: ") => Some("Refused".into()),
        None => Some("No effect".into()),
    };
    way.ok_or_else(|| format!("{attempt:?} as {who}: {said}"))
}

fn gets_through(image: &Image, attempt: &Attempt) -> bool {
    image.boot(&Try { arguments: words("first", attempt), ..Try::default() }).1.contains("EFFECT")
}

fn images(platform: Platform) -> (Compiled, [Image; 2]) {
    let program = Compiled::with("cc", "intruder.c", &["-static"]);
    let walled = || Run::shipped("binary", platform);
    let runs = [walled(), walled().set(&format!("compartment.app.isolation={NONE}"))];
    let images = runs.map(|run| Image::build(&run, platform).with_program(&program.path));
    (program, images)
}

fn each_guard_holds_against_a_linux_program(platform: Platform) {
    if !platform.runs_binaries() || !Linux.has_keys() {
        return;
    }
    let (program, [walled, unwalled]) = images(platform);
    let mut table = String::from("| Attempt | In process 1 | In a child | Control |\n");
    table += "| --- | --- | --- | --- |\n";
    let mut problems = Vec::new();
    for Row { what, control, attempts } in rows(platform) {
        let [first, child] = ["first", "child"].map(|who| {
            let ways = attempts(&walled.elf).into_iter().map(|it| held(&walled, who, &it));
            let ways: BTreeSet<_> =
                ways.filter_map(|it| it.map_err(|why| problems.push(why)).ok()).collect();
            Vec::from_iter(ways).join("; ")
        });
        let natively = |attempt: &Attempt| {
            let said = Command::new(&program.path).args(words("first", attempt)).output().unwrap();
            String::from_utf8_lossy(&said.stderr).contains("EFFECT")
        };
        let first_in = |image: &Image| gets_through(image, &attempts(&image.elf)[0]);
        let (name, succeeded) = match control {
            Control::NoWall => ("`none`", first_in(&unwalled)),
            Control::NoChecks => {
                ("Checks after WRPKRU removed", first_in(&walled.patched(Elf::remove_key_checks)))
            }
            Control::Other(name, others) => {
                (name, others(&walled.elf).iter().all(|it| gets_through(&walled, it)))
            }
            Control::OnLinux => ("On Linux itself", attempts(&walled.elf).iter().all(natively)),
        };
        problems.extend((!succeeded).then(|| format!("{what}: it fails even with the control")));
        table += &format!("| {what} | {first} | {child} | {name} |\n");
    }
    assert!(problems.is_empty(), "{table}\n{}", problems.join("\n"));
    compare_with_manual(&format!("binary {}", platform.name()), &table);
}

/// The timer preempts a process only in its own code, so a loop elsewhere would keep the CPU for good.
fn a_process_that_spins_in_code_that_is_not_its_own_is_ended(platform: Platform) {
    const JUMP_TO_ITSELF: [u8; 2] = [0xeb, 0xfe];
    if !platform.runs_binaries() {
        return;
    }
    let (_program, [walled, _]) = images(platform);
    let spinning =
        walled.patched(|elf| elf.write(last_word(elf, "system", "text"), &JUMP_TO_ITSELF));
    let attempt = ("CallEntry", vec![last_word(&walled.elf, "system", "text")]);
    assert_eq!(held(&spinning, "child", &attempt).as_deref(), Ok("Killed"));
}
