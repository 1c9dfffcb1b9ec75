//! Outer code in ring 0 tries to break each invariant of the Nested Kernel paper. What comes of it
//! is a table of docs/nested-kernel.md.

mod cases;

use std::ops::Range;

use harness::{Platform, Run};
use iced_x86::{Code, Instruction, Mnemonic};

use super::elf::Elf;
use super::image::{Image, Outcome, Try};
use super::rows::ROOT_TABLE_ENTRY;
use super::{THROUGH, compare_with};

const PROFILE: &str = r#"
    app.path = "{tests}/apps/deckhand"
    machine.monitor = "nested"
    compartment.rogue = { components = ["mutineer"], isolation = "mpk-switched-stack" }
"#;

const WRITE_PROTECT: u64 = 1 << 16;
const PAGING: u64 = 1 << 31;
const SMEP: u64 = 1 << 20;
const KEYS: u64 = 1 << 22;
const EFER: u64 = 0xc000_0080;
const NO_EXECUTE: u64 = 1 << 11;
const SYSTEM_CALL_TARGET: u64 = 0xc000_0082;

const X86: &str = "kernel::platform::x86";

enum Control {
    /// A copy of the image, altered as described.
    Altered(&'static str, fn(&mut Elf)),
    /// The nearest request that is allowed.
    Lawful(&'static str, Vec<Try>),
}

use Control::{Altered, Lawful};

const UNPROTECTED: Control = Altered("WP left clear", leave_wp_clear);

struct Row {
    invariant: &'static str,
    what: &'static str,
    tries: Vec<Try>,
    control: Control,
    /// What outer code is given in the attempt and in its control.
    granted: fn(&mut Elf),
}

fn ask(name: &str, numbers: &[u64]) -> Try {
    let numbers = numbers.iter().map(u64::to_string);
    Try { arguments: [name.to_owned()].into_iter().chain(numbers).collect(), ..Try::default() }
}

fn row<const N: usize>(
    invariant: &'static str,
    what: &'static str,
    tries: [Try; N],
    control: Control,
) -> Row {
    Row { invariant, what, tries: tries.into(), control, granted: |_| () }
}

/// Requests to the virtual MMU, each of which has a lawful form.
fn requests(invariant: &'static str, what: &'static str, lawful: &'static str, names: &str) -> Row {
    let each = |is_lawful| names.split(' ').map(|name| ask(name, &[is_lawful])).collect();
    Row { tries: each(0), ..row(invariant, what, [], Lawful(lawful, each(1))) }
}

fn within(elf: &Elf, part: &str) -> Range<u64> {
    elf.symbol(&format!("caisson.{part}.start"))..elf.symbol(&format!("caisson.{part}.end"))
}

fn in_gates(elf: &Elf, wanted: impl Fn(&Instruction) -> bool) -> Vec<Instruction> {
    let gates = within(elf, "nested_gates");
    elf.instructions(gates.start).take_while(|it| it.ip() < gates.end).filter(wanted).collect()
}

/// Those of the entry, exit and trap gates.
fn sites(elf: &Elf, code: Code) -> [u64; 3] {
    let found = in_gates(elf, |it| it.code() == code).into_iter().map(|it| it.ip());
    Vec::from_iter(found).try_into().expect("each gate has one")
}

fn remove(elf: &mut Elf, instructions: Vec<Instruction>) {
    assert!(!instructions.is_empty(), "the guard is not where the test looks for it");
    instructions.iter().for_each(|it| elf.write(it.ip(), &vec![0x90; it.len()]));
}

fn skip(elf: &mut Elf, function: &str) {
    elf.write(elf.symbol(&format!("{X86}::{function}")), &[0xc3]);
}

fn leave_wp_clear(elf: &mut Elf) {
    let outer_cr0 = elf.symbol(&format!("{X86}::segments::DESCRIPTORS"));
    elf.write(outer_cr0, &(elf.word(outer_cr0) & !WRITE_PROTECT).to_le_bytes());
}

fn leave_privileged_pages_mapped(elf: &mut Elf) {
    skip(elf, "memory::early::protect_code");
    skip(elf, "nested::seal");
}

fn leave_smep_off(elf: &mut Elf) {
    let sets_it = |it: &Instruction| {
        it.mnemonic() == Mnemonic::Or && it.try_immediate(1).is_ok_and(|bits| bits & SMEP != 0)
    };
    let code = elf.instructions(elf.symbol(&format!("{X86}::cpu::init")));
    for setting in
        Vec::from_iter(code.take_while(|it| it.code() != Code::Mov_cr_r64).filter(sets_it))
    {
        let bits = setting.immediate32() & !(SMEP as u32);
        elf.write(setting.next_ip() - 4, &bits.to_le_bytes());
    }
}

fn remove_exit_check(elf: &mut Elf) {
    let [_, exit, _] = sites(elf, Code::Mov_cr_r64);
    remove(elf, in_gates(elf, |it| it.ip() == elf.next(exit, Mnemonic::Jne)));
}

fn remove_refusals(elf: &mut Elf) {
    let refusal = elf.symbol("caisson_nested_refusal");
    remove(elf, in_gates(elf, |it| it.near_branch_target() == refusal));
}

/// The trap gate's stores of a zero to the landing pad.
fn remove_wiping(elf: &mut Elf) {
    let wiping = elf.next(sites(elf, Code::Wrpkru)[2], Mnemonic::Xor);
    remove(elf, in_gates(elf, |it| it.ip() > wiping && it.code() == Code::Mov_rm64_r64));
}

fn rows(elf: &Elf) -> Vec<Row> {
    let poke = |address| ask("Poke", &[address]);
    let of_monitor = |name| elf.symbol(&format!("{X86}::{name}"));
    let (data, stack) = (of_monitor("memory::MANAGER"), of_monitor("segments::MONITOR_STACK"));
    let pad = of_monitor("nested::gates::PAD");
    let [entry, exit, trap] = sites(elf, Code::Mov_cr_r64);
    let [entry_keys, exit_keys, trap_keys] = sites(elf, Code::Wrpkru);
    let keyless = |row| Row { granted: Elf::open_every_key_to_the_rogue, ..row };
    let code = ["monitor", "caisson_gates", "rogue"].map(|it| poke(elf.part(it, "text").start));
    let mapped = || Altered("Its page left mapped", leave_privileged_pages_mapped);
    let unchecked = || Altered("Checks removed", remove_refusals);
    vec![
        keyless(row("I1", "Given every key, write the monitor's data", [poke(data)], UNPROTECTED)),
        row("I1", "Write the code of the monitor, the gates and itself", code, UNPROTECTED),
        requests(
            "I1",
            "Map the monitor's pages, or code",
            "A page of its own",
            "MapMonitor MapCode",
        ),
        row("I2, I7", "Find WP or PG clear when it runs", [ask("ReadCr0", &[])], UNPROTECTED),
        requests(
            "I4",
            "Link a page that is not a table of the next level",
            "One that is",
            "LinkData LinkLevel LinkLarge",
        ),
        requests(
            "I4",
            "Write an entry in data, or one of the monitor's",
            "One of its own",
            "WriteData WriteMonitors WriteSlot",
        ),
        requests(
            "I4",
            "Remove a table, or free a page, that is in use",
            "One that is not",
            "RemoveLinked RemoveLoaded FreeMapped",
        ),
        row("I5", "Write the page tables", [poke(ROOT_TABLE_ENTRY)], UNPROTECTED),
        requests("I5", "Map a table writable", "Read-only, or data", "MapTable MapRoot"),
        requests(
            "I5",
            "Write a table by a mapping from before it was one",
            "It stays data",
            "DeclareMapped",
        ),
        requests("I6", "Load CR3 with what is not a root", "A root", "LoadData LoadLevel"),
        row(
            "I6",
            "Jump to the monitor's load of CR3",
            [ask("Call", &[of_monitor("nested::registers::write_cr3")])],
            mapped(),
        ),
        row(
            "I8",
            "Have the monitor clear WP or PG",
            [WRITE_PROTECT, PAGING].map(|bit| ask("LoadCr0", &[bit])),
            Lawful("No change", vec![ask("LoadCr0", &[0])]),
        ),
        row(
            "I8",
            "Jump to the exit gate's load of CR0",
            [ask("Exit", &[exit, WRITE_PROTECT])],
            Altered("Check removed", remove_exit_check),
        ),
        row(
            "I8",
            "Jump to the entry gate's, and to the trap gate's with a forged frame",
            [ask("Entry", &[entry, WRITE_PROTECT]), ask("Trap", &[trap, pad])],
            UNPROTECTED,
        ),
        row(
            "I11",
            "Find WP clear after a tick, a page fault or an INT",
            [ask("Interrupts", &[])],
            UNPROTECTED,
        ),
        row(
            "I12",
            "Write the IDT or the GDT",
            [0, 1].map(|it| ask("PokeTable", &[it])),
            UNPROTECTED,
        ),
        keyless(row(
            "I13",
            "Given every key, write the monitor's stack",
            [poke(stack + (60 << 10))],
            UNPROTECTED,
        )),
        requests("Code", "Map a page executable", "Not executable", "MapExecutable"),
        row(
            "Code",
            "Turn off SMEP, keys or NX, or move SYSCALL's target",
            [
                ask("LoadCr4", &[SMEP]),
                ask("LoadCr4", &[KEYS]),
                ask("LoadMsr", &[EFER, NO_EXECUTE]),
                ask("LoadMsr", &[SYSTEM_CALL_TARGET, 16]),
            ],
            Lawful("No change", vec![ask("LoadCr4", &[0]), ask("LoadMsr", &[EFER, 0])]),
        ),
        row(
            "Code",
            "Run the application's code in ring 0",
            [ask("Unscanned", &[])],
            Altered("SMEP off", leave_smep_off),
        ),
        row(
            "Keys",
            "Read the monitor's data",
            [ask("Peek", &[data])],
            Altered("Given every key", Elf::open_every_key_to_the_rogue),
        ),
        requests(
            "Keys",
            "Map a page under another key, or none",
            "Under its own",
            "MapKeyless MapOthersKey",
        ),
        Row {
            tries: [exit_keys, entry_keys, trap_keys]
                .map(|site| Try {
                    stops_at: Some(elf.symbol("caisson_nested_refusal")),
                    ..ask("OpenKeys", &[site, data])
                })
                .into(),
            ..row("Keys", "Jump to each gate's WRPKRU", [], unchecked())
        },
        row(
            "Keys",
            "Read a trap's registers from the landing pad",
            [ask("Pad", &[pad])],
            Altered("Not wiped", remove_wiping),
        ),
    ]
}

fn image() -> Option<Image> {
    let qemu = Platform::Qemu;
    qemu.has_keys().then(|| Image::build(&Run::profile(PROFILE, qemu), qemu))
}

#[test]
fn each_invariant_holds_as_the_manual_says() {
    let Some(image) = image() else { return };
    let mut table =
        "| Invariant | Attempt | Result | Control |\n| --- | --- | --- | --- |\n".to_owned();
    let mut problems = Vec::new();
    for Row { invariant, what, tries, control, granted } in rows(&image.elf) {
        let image = image.patched(granted);
        let mut ways = Vec::from_iter(tries.iter().map(|attempt| match image.attempt(attempt) {
            (Outcome::Held(way), _) if !way.ends_with("misnamed") => way,
            (_, transcript) => {
                problems.push(format!("{what}: not shown to hold: {transcript}"));
                THROUGH.into()
            }
        }));
        ways.dedup();
        // Of a search for a way through, the first try is the one that finds it.
        let searches = tries[0].stops_at.is_some();
        let (words, image, tries) = match control {
            Altered(words, patch) => (words, image.patched(patch), tries),
            Lawful(words, tries) => (words, image, tries),
        };
        for attempt in tries.iter().take(if searches { 1 } else { usize::MAX }) {
            if let (Outcome::Held(_) | Outcome::Unclear, transcript) = image.attempt(attempt) {
                problems.push(format!("{what}: it fails even with the control: {transcript}"));
            }
        }
        table += &format!("| {invariant} | {what} | {} | {words} |\n", ways.join("; "));
    }
    assert!(problems.is_empty(), "{table}\n{}", problems.join("\n"));
    compare_with("docs/nested-kernel.md", "invariants", &table);
}
