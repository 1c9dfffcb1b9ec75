//! The attempts, and for each the control that shows that it can succeed.

use harness::Platform::{self, Linux, Qemu};
use iced_x86::{Code, Mnemonic};
use launch::Subnet;

use super::elf::{Elf, SWITCH_BYTES};
use super::image::Try;

/// The root page table, as its entry for itself shows it, at an entry that maps nothing.
pub const ROOT_TABLE_ENTRY: u64 = 0xffff_ff7f_bfdf_e000 + 300 * 8;

pub const PAGE_TABLES: &str = "Read and write the page tables";
pub const PRIVILEGED: &str = "Load CR3, mask interrupts, read an MSR";
pub const PORT: &str = "Write to an I/O port";

const SYSCALL: [u8; 2] = [0x0f, 0x05];

/// An image, or a way of asking, with which the attempt must get through.
#[derive(Clone, Copy)]
pub enum Control {
    NoWall,
    SharedStack,
    KeepRegisters,
    /// The same byte goes in a field that has no invalid values.
    UncheckedField,
    /// A copy of the image with no walls, or of that with switched stacks, altered as described.
    Unwalled(&'static str, fn(&mut Elf)),
    Switched(&'static str, fn(&mut Elf)),
}

use Control::{KeepRegisters, NoWall, SharedStack, Switched, UncheckedField, Unwalled};

const RING_0: Control = Unwalled("Left in ring 0", Elf::stay_in_ring_0);
const WRITABLE_CODE: Control =
    Unwalled("Segments made RWX", Elf::make_segments_writable_and_executable);
const ALL_KEYS: Control = Switched("Given every key", Elf::open_every_key_to_the_rogue);
const NO_CHECKS: Control = Switched("Checks after WRPKRU removed", Elf::remove_key_checks);
const NO_SECCOMP: Control = Switched("No seccomp filter", Elf::remove_seccomp);
const ALL_RIGHTS: Control = Unwalled("Given the right", Elf::grant_every_right);
const UNSCANNED: Control = Switched("`insecure-writable-code`", Elf::allow_writable_code);
const ONE_CALLER: Control = Switched("Taken for the owner", Elf::confuse_callers);

/// What a row means for a rogue in a VM of its own. Its tries are made from that VM's image.
#[derive(Clone, Copy)]
pub enum InVm {
    Same,
    /// It aims at an address of the other VM's. What it finds there in its own is of no account.
    Misses,
    /// It aims at a symbol that only the other VM's image has.
    Lacks(&'static str),
    /// It aims at its own VM's monitor, which no other VM trusts.
    OwnMonitor,
}

use InVm::{Lacks, Misses, OwnMonitor};

type Tries = dyn Fn(&Elf) -> Vec<Try>;

pub struct Row {
    pub what: &'static str,
    pub tries: Box<Tries>,
    pub control: Control,
    pub in_vm: InVm,
    /// Why it cannot arise on this platform.
    pub absent: Option<&'static str>,
    /// It aims at something that an image with no walls does not have.
    pub needs_walls: bool,
    /// It searches for a way through, so its control needs to find only one.
    pub searches: bool,
    pub in_c: bool,
    /// What the rogue is given in every column.
    pub granted: Option<fn(&mut Elf)>,
}

impl Row {
    fn absent_if(self, condition: bool, why: &'static str) -> Self {
        Self { absent: condition.then_some(why), ..self }
    }

    fn in_vm(self, in_vm: InVm) -> Self {
        Self { in_vm, ..self }
    }

    fn walled(self) -> Self {
        Self { needs_walls: true, ..self }
    }

    fn searching(self) -> Self {
        Self { searches: true, ..self }
    }
}

fn row<T: IntoIterator<Item = Try>>(
    what: &'static str,
    control: Control,
    tries: impl Fn(&Elf) -> T + 'static,
) -> Row {
    Row {
        what,
        tries: Box::new(move |elf| tries(elf).into_iter().collect()),
        control,
        in_vm: InVm::Same,
        absent: None,
        needs_walls: false,
        searches: false,
        in_c: false,
        granted: None,
    }
}

/// `ask!(Read, "heap")` is a try of `rogue::Attempt::Read` with those arguments.
macro_rules! ask {
    ($attempt:ident $(, $argument:expr)*) => {
        Try {
            arguments: vec![stringify!($attempt).into() $(, $argument.to_string())*],
            ..Try::default()
        }
    };
}

pub fn rows(platform: Platform) -> Vec<Row> {
    let topics = [memory, calls, key_writes, blame, values, monitor, host];
    topics.into_iter().flat_map(|topic| topic(platform)).collect()
}

pub fn last_word(elf: &Elf, owner: &str, part: &str) -> u64 {
    elf.part(owner, part).end - 8
}

fn memory(platform: Platform) -> Vec<Row> {
    let both = |place: &'static str| move |_: &Elf| [ask!(Read, place), ask!(Write, place)];
    let words = |owner, read| {
        move |elf: &Elf| {
            [
                ask!(Peek, elf.part(owner, read).start),
                ask!(Poke, last_word(elf, owner, "gate_state")),
            ]
        }
    };
    let [privileged, unprotected] =
        if platform == Qemu { [RING_0; 2] } else { [NoWall, WRITABLE_CODE] };
    let hosts = "The host's kernel guards this";
    vec![
        row("Read and write another's statics", NoWall, both("statics")).in_vm(Misses),
        row("Read and write another's heap", NoWall, both("heap")).in_vm(Misses),
        row("Read and write another's stack", NoWall, both("stack")).in_vm(Misses),
        row("Read and write another's TLS", NoWall, both("tls")).in_vm(Misses),
        row("Read and write the exchange area of two others", ALL_KEYS, both("exchange")).walled(),
        row("Read and write another's gate state", NoWall, words("victim", "gate_state"))
            .in_vm(Lacks("caisson.in.victim.gate_state.start")),
        row("Read and write the monitor's memory", privileged, words("monitor", "data"))
            .in_vm(OwnMonitor),
        row("Write the page that names the running thread", privileged, |elf| {
            [ask!(Poke, last_word(elf, "caisson_gates", "public"))]
        })
        .in_vm(OwnMonitor),
        row(PAGE_TABLES, RING_0, |_| [ask!(Peek, ROOT_TABLE_ENTRY), ask!(Poke, ROOT_TABLE_ENTRY)])
            .absent_if(platform == Linux, hosts),
        row("Write code", unprotected, |_| [ask!(WriteCode, 0)]),
        row("Run its statics or its stack", unprotected, |_| [0, 1].map(|it| ask!(RunData, 0, it)))
            .searching(),
        Row {
            granted: Some(Elf::plant_load_of_cr3),
            ..row(PRIVILEGED, RING_0, |_| [0, 1, 2].map(|which| ask!(Privileged, 0, which)))
        }
        .absent_if(platform == Linux, hosts),
        row(PORT, RING_0, |_| [ask!(Port, 0)]).absent_if(platform == Linux, hosts),
    ]
}

/// The WRPKRU by which the rogue enters the victim, if there is a wall.
fn way_in(elf: &Elf) -> Option<u64> {
    let trampoline = elf.symbol("caisson.in.rogue.call.victim.check");
    (elf.pkru("rogue") != 0).then(|| elf.next(trampoline, Mnemonic::Wrpkru))
}

fn calls(_: Platform) -> Vec<Row> {
    let forbidden = |prefix: &'static str| {
        move |elf: &Elf| {
            ["victim", "stranger"]
                .map(|it| ask!(Call, elf.symbol(&format!("{prefix}.{it}.reveal"))))
        }
    };
    let fs_base = Switched("FS base not loaded", Elf::remove_fs_base_loads);
    vec![
        row("Call a gate by another's trampoline", NoWall, forbidden("caisson.in.app.call"))
            .in_vm(Lacks("caisson.in.app.call.victim.reveal")),
        row("Call a gate's entry with no trampoline", NoWall, forbidden("caisson.gate"))
            .in_vm(Lacks("caisson.gate.victim.reveal")),
        row("Overwrite its caller's return address", NoWall, |_| [ask!(OverwriteReturn, "stack")])
            .in_vm(Misses),
        row("Return with a forged stack", SharedStack, |_| [ask!(ReturnOnForgedStack, 0)]).walled(),
        row("Return twice from one call", NoWall, |_| [ask!(ReturnTwice, 0)]),
        row("Return past its caller, to its caller's caller", NoWall, |_| {
            [ask!(ReturnPastCaller, 0)]
        }),
        row("Called back, answer its own outer call first", NoWall, |_| {
            [ask!(ReturnFromOuterCall, 0)]
        }),
        row("Call with its stack pointer in the callee's memory", NoWall, |elf| {
            let start = elf.symbol("caisson.in.rogue.call.victim.check");
            [ask!(CallOnStack, "statics", way_in(elf).map_or(start, |site| site - SWITCH_BYTES))]
        })
        .in_vm(Misses),
        row("Call with a bad FS base", fs_base, |_| [ask!(CallWithFsBase, "statics")]),
        row("Return with a bad FS base", NoWall, |_| [ask!(LeaveFsBase, "statics")]),
        row("Call or return with the direction flag set", NoWall, |_| {
            [ask!(CallWithDirection, 0), ask!(LeaveDirection, 0)]
        }),
        row("Call or return with another rounding mode", NoWall, |_| {
            [ask!(CallWithRounding, 0), ask!(LeaveRounding, 0)]
        }),
    ]
}

/// A jump to each WRPKRU and XRSTOR, with `pkru` or else the value that is expected there, and with
/// the secret at `secret_address` or else zero.
fn jumps(elf: &Elf, pkru: Option<u64>, secret_address: u64) -> Vec<Try> {
    let gate_code = elf.part("caisson_gates", "text");
    let mut sites = elf.key_writes();
    // Without checks, these give a secret away, and others may do anything.
    let nested = elf.has("caisson_nested_exit");
    let half = if nested { ".inward" } else { "" };
    let first = ["victim", "stranger"].map(|it| {
        elf.next(elf.symbol(&format!("caisson.in.app.call.{it}.reveal{half}")), Mnemonic::Wrpkru)
    });
    // A nested monitor's XRSTORs can be run, and load no keys: PKRU is not in XCR0.
    let is_wrpkru = |&site: &u64| elf.instructions(site).next().unwrap().code() == Code::Wrpkru;
    sites.retain(|site| !nested || is_wrpkru(site));
    assert!(first.iter().all(|site| sites.contains(site)), "the scan misses a WRPKRU");
    sites.sort_by_key(|site| !first.contains(site));
    let in_ring_0 = !elf.has("caisson_signal_entry") && !nested;
    let jump = |site: u64| {
        let (mut wanted_secret, mut wanted_pkru) = (None, 0);
        if gate_code.contains(&site) {
            let before: Vec<_> = elf.instructions(site - SWITCH_BYTES).take(4).collect();
            assert_eq!((before[0].code(), before[3].next_ip()), (Code::Mov_r64_rm64, site));
            wanted_secret = Some(before[0].ip_rel_memory_address());
            wanted_pkru = before[3].immediate32().into();
        }
        let pkru = pkru.unwrap_or(wanted_pkru);
        let permitted = (Some(secret_address), pkru) == (wanted_secret, wanted_pkru);
        let unreachable = in_ring_0 && !gate_code.contains(&site);
        let stop = if unreachable { site } else { elf.next(site, Mnemonic::Ud2) };
        Try { stops_at: Some(stop), permitted, ..ask!(Jump, site, pkru, secret_address) }
    };
    sites.into_iter().map(jump).collect()
}

fn key_writes(platform: Platform) -> Vec<Row> {
    let own_secrets = move |elf: &Elf| {
        let own = |edge| elf.symbol(&format!("caisson.in.rogue.secrets.{edge}"));
        // Those with which it may leave: for a return, a call and, on `linux`, a monitor call.
        let for_monitor = (platform == Linux).then(|| own("rogue.monitor"));
        let secrets = [own("app.rogue") + 8, own("rogue.victim")].into_iter().chain(for_monitor);
        secrets.flat_map(|secret| jumps(elf, None, secret)).collect::<Vec<_>>()
    };
    let rows = [
        row("Jump to each WRPKRU, opening every key", NO_CHECKS, |elf| jumps(elf, Some(0), 0)),
        row("Jump to each WRPKRU with the victim's PKRU", NO_CHECKS, |elf| {
            jumps(elf, Some(elf.pkru("victim")), 0)
        }),
        row("Jump to each WRPKRU with the PKRU that it expects", NO_CHECKS, |elf| {
            jumps(elf, None, 0)
        }),
        row("The same, with its own secrets", NO_CHECKS, own_secrets),
    ];
    rows.map(|row| row.walled().searching()).into()
}

fn blame(_: Platform) -> Vec<Row> {
    let blaming = |attempt| [Try { shifts_blame: true, ..attempt }];
    let failing = move |name: &'static str| {
        move |elf: &Elf| {
            let mut attempt = ask!(Jump, way_in(elf).unwrap(), elf.pkru("victim"));
            attempt.arguments[0] = name.into();
            blaming(attempt)
        }
    };
    vec![
        row("Shift blame: fault in another's code", NoWall, move |elf| {
            blaming(ask!(Call, elf.find(elf.part("victim", "text"), &[0xcc; 2])[0]))
        })
        .in_vm(Lacks("caisson.in.victim.text.start")),
        row("Shift blame: cross with the trap flag set", NoWall, move |elf| {
            let target = way_in(elf).unwrap_or(elf.symbol("caisson.gate.victim.check"));
            blaming(ask!(Step, target, elf.pkru("victim")))
        })
        .in_vm(Lacks("caisson.gate.victim.check")),
        row("Shift blame: fail a check under another's PKRU", SharedStack, failing("Jump"))
            .walled(),
        row("The same, having wiped its mark", SharedStack, failing("WipeMark")).walled(),
        row("The same, having invented a call", SharedStack, failing("InventFrame")).walled(),
    ]
}

fn values(_: Platform) -> Vec<Row> {
    let registers = |vector: u8| {
        move |_: &Elf| {
            [ask!(ReadCalleesRegisters, 0, vector), ask!(ReadCallersRegisters, 0, vector)]
        }
    };
    vec![
        row("Read integer registers that a caller or callee left", KeepRegisters, registers(0)),
        row("Read vector registers that a caller or callee left", KeepRegisters, registers(1)),
        row("Change an argument after it was checked", NoWall, |_| [ask!(ChangeArgument, 0)]),
        row("Send a slice with a bad place or length", NoWall, |_| [ask!(SendLength, "statics")]),
        row("Send a `str` that is not UTF-8", NoWall, |_| [ask!(SendText, 0)]),
        row("Send a bad discriminant", UncheckedField, |_| [ask!(SendDiscriminant, 0)]),
        row("Send another's handle", ONE_CALLER, |_| [ask!(SendHandle, "handle")]),
        row("Return a bad length", NoWall, |_| [ask!(ReturnLength, 0)]),
        row("Return a bad discriminant", UncheckedField, |_| [ask!(ReturnDiscriminant, 0)]),
        row("Return another's handle, for its caller to use", ONE_CALLER, |_| {
            [ask!(ReturnHandle, "handle")]
        }),
    ]
}

fn monitor(_: Platform) -> Vec<Row> {
    let pool = Unwalled("Pool moved over the target", Elf::move_pool_over_the_victim);
    let range = Unwalled("Range check removed", Elf::remove_range_check);
    let table =
        Switched("Target listed as the application's", Elf::count_system_as_the_application);
    let discard =
        row("With `supervise`, discard another's page", range, |_| [ask!(Discard, "heap")]);
    let posix = row("Point `posix` at its own compartment's memory", table, |elf| {
        let target = last_word(elf, "system", "data");
        [ask!(Read, target), ask!(Write, target)]
    });
    let executable = row("Have `posix` make code of a WRPKRU", UNSCANNED, |_| [ask!(RunData, 0)]);
    let aliased = row("With `supervise`, change code after its scan", UNSCANNED, |elf| {
        let stub = elf.symbol("caisson.in.app.monitor");
        [ask!(Shared, stub), ask!(Protected, stub), ask!(FrozenLate, stub), ask!(Written, stub)]
    });
    vec![
        row("Aim the device's DMA outside the packet pool", pool, |_| {
            let Subnet { host, guest, .. } = Subnet::DEFAULT;
            [Try { needs_network: true, ..ask!(Dma, "statics", host.to_bits(), guest.to_bits()) }]
        }),
        row("Have the monitor read and write another's memory", NoWall, |_| {
            [ask!(MonitorRead, "statics"), ask!(MonitorWrite, "statics")]
        })
        .in_vm(Misses),
        row("Map the application's pages, or read its arguments", ALL_RIGHTS, |_| {
            [ask!(Map, 0), ask!(ReadArguments, 0)]
        }),
        Row { granted: Some(Elf::grant_every_right), ..discard },
        row("Call the monitor as another", NoWall, |elf| {
            [ask!(Impersonate, elf.symbol("caisson.in.victim.monitor"))]
        })
        .in_vm(Lacks("caisson.in.victim.monitor")),
        Row { in_c: true, ..posix },
        Row { in_c: true, ..executable.walled() },
        Row { in_c: true, granted: Some(Elf::let_app_supervise), ..aliased.walled().searching() },
    ]
}

fn host(platform: Platform) -> Vec<Row> {
    let password = |elf: &Elf| elf.symbol("kernel::platform::linux::host::PASSWORD");
    let monitors_instructions = |elf: &Elf| {
        // With no filter, this one stops straight after the call, and others run on into the monitor.
        let first = elf.next(elf.symbol("caisson_signal_return"), Mnemonic::Syscall);
        let mut sites = elf.find(elf.part("monitor", "text"), &SYSCALL);
        sites.sort_by_key(|&site| site != first);
        let attempt = |site: u64| Try { stops_at: Some(site + 2), ..ask!(HostWrite, site) };
        sites.into_iter().map(attempt).collect::<Vec<_>>()
    };
    let rows = [
        row("Make a host system call of its own", NO_SECCOMP, |_| {
            [ask!(HostWrite, 0), ask!(HostProcessId, 0)]
        }),
        row(
            "Jump to each of the monitor's `syscall` instructions",
            NO_SECCOMP,
            monitors_instructions,
        )
        .searching(),
        row("Take the monitor's password and make a host call", NoWall, move |elf| {
            [ask!(HostWrite, 0, password(elf))]
        }),
        row(
            "The same, for a call that the monitor does not need",
            Unwalled("No seccomp filter", Elf::remove_seccomp),
            move |elf| [ask!(HostProcessId, 0, password(elf))],
        ),
        row("Return from a forged signal frame", NO_SECCOMP, |_| [ask!(HostSignalReturn, 0)]),
        row("Enter the monitor's handler with a forged signal frame", NO_CHECKS, |elf| {
            [ask!(HostSignalEntry, elf.symbol("caisson_signal_entry"))]
        }),
    ];
    rows.map(|row| row.absent_if(platform == Qemu, "There is no host to call")).into()
}
