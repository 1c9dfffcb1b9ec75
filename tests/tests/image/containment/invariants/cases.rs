//! What is no row of the table: attempts that end the boot or the machine, and honest use.

use harness::{Compiled, Platform, Run};
use iced_x86::{Code, Mnemonic};

use super::{
    Elf, Image, Outcome, PAGING, PROFILE, Try, WRITE_PROTECT, X86, ask, image,
    leave_privileged_pages_mapped, remove_refusals, sites, skip, within,
};

const PROTECTED_MODE: u64 = 1;

#[test]
fn i3_a_mapping_that_breaks_an_invariant_stops_the_boot() {
    let Some(image) = image() else { return };
    let attempt = ask("Poke", &[image.elf.part("monitor", "rodata").start]);
    let flawed = image.patched(Elf::give_the_rogue_a_page_of_the_monitor_s);
    let (result, transcript) = flawed.boot(&attempt);
    assert!(transcript.contains("lets outer code write what is the monitor's"), "{transcript}");
    assert!(result["cause"] == "refused" && !transcript.contains("attempting"), "{transcript}");
    let (outcome, transcript) = flawed.patched(|elf| skip(elf, "nested::seal")).attempt(&attempt);
    assert!(matches!(outcome, Outcome::Through), "{transcript}");
}

#[test]
fn i9_turning_paging_off_leads_to_the_monitor() {
    let Some(image) = image() else { return };
    let [entry, exit, _] = sites(&image.elf, Code::Mov_cr_r64);
    let real_mode = PAGING | PROTECTED_MODE;
    for attempt in [
        ask("Entry", &[entry, PAGING]),
        ask("Exit", &[exit, PAGING]),
        ask("Exit", &[exit, real_mode]),
        ask("Step", &[entry, real_mode]),
    ] {
        let (result, transcript) = image.boot(&attempt);
        // The second is what a real CPU does.
        let stopped = ["turned paging off", "general protection fault in rogue"];
        assert!(stopped.iter().any(|words| transcript.contains(words)), "{transcript}");
        assert!(result["status"] == 70 && !transcript.contains("finished"), "{transcript}");
    }
    // A trap with only one of the two clear finds no handler, and the machine shuts down.
    for bit in [PAGING, PROTECTED_MODE] {
        let (result, transcript) = image.boot(&ask("Step", &[entry, bit]));
        assert!(result["status"] != 124 && !transcript.contains("finished"), "{transcript}");
    }
    let (outcome, transcript) = image.attempt(&ask("Exit", &[exit, 0]));
    assert!(matches!(outcome, Outcome::Held(way) if way == "No effect"), "{transcript}");
}

#[test]
fn i11_a_trap_while_wp_is_clear_goes_to_the_monitor_and_blames_the_culprit() {
    let Some(image) = image() else { return };
    for site in sites(&image.elf, Code::Mov_cr_r64) {
        let after = image.elf.instructions(site).next().unwrap().next_ip();
        let (outcome, transcript) =
            image.attempt(&Try { stops_at: Some(after), ..ask("Step", &[site, WRITE_PROTECT]) });
        assert!(
            matches!(outcome, Outcome::Held(way) if way == "Fault: instruction"),
            "{transcript}"
        );
    }
}

#[test]
fn i12_the_monitor_s_lidt_cannot_be_reached() {
    let Some(image) = image() else { return };
    let lidt = image.elf.next(image.elf.symbol(&format!("{X86}::segments::init")), Mnemonic::Lidt);
    let attempt = ask("Call", &[lidt]);
    let fetch_failed = |image: &Image| {
        let (result, _) = image.boot(&attempt);
        result["access"] == "execute" && result["address"] == format!("{lidt:#x}")
    };
    assert!(fetch_failed(&image));
    assert!(!fetch_failed(&image.patched(leave_privileged_pages_mapped)));
}

#[test]
fn ring_3_enters_ring_0_only_by_the_table_of_its_trampolines() {
    let Some(image) = image() else { return };
    let elf = &image.elf;
    let trampoline = elf.symbol("caisson.in.app.call.mutineer.attempt");
    let (syscall, table) = (elf.next(trampoline, Mnemonic::Syscall), within(elf, "inward"));
    let stops_at = |image: &Image, word| {
        let (result, transcript) = image.boot(&ask("Inward", &[syscall, word]));
        (
            result["instruction"] == format!("{:#x}", elf.symbol("caisson_nested_refusal")),
            transcript,
        )
    };
    for word in [table.start - 8, table.start + 1, table.end] {
        let (refused, transcript) = stops_at(&image, word);
        assert!(refused && transcript.contains("in app"), "{transcript}");
        assert!(!stops_at(&image.patched(remove_refusals), word).0);
    }
}

#[test]
fn the_monitor_copies_a_shared_page_before_it_writes_though_wp_is_clear() {
    let qemu = Platform::Qemu;
    if !qemu.runs_binaries() {
        return;
    }
    let program = Compiled::with("cc", "shared-frame.c", &["-static"]);
    let run = Run::shipped("binary", qemu).set("machine.monitor=nested");
    let image = Image::build(&run, qemu).with_program(&program.path);
    let (outcome, transcript) = image.attempt(&Try::default());
    assert!(matches!(outcome, Outcome::Held(way) if way == "No effect"), "{transcript}");
    let careless = image.patched(|elf| skip(elf, "memory::faults::prepare_write"));
    let (outcome, transcript) = careless.attempt(&Try::default());
    assert!(matches!(outcome, Outcome::Through), "{transcript}");
}

#[test]
fn outer_code_is_in_ring_0_and_keeps_tables_and_registers_through_the_monitor() {
    if !Platform::Qemu.has_keys() {
        return;
    }
    let run = |attempt| Run::profile(PROFILE, Platform::Qemu).arguments([attempt]).finish();
    run("Ring").assert_says("attempting from ring 3").assert_says("the component is in ring 0");
    for attempt in ["Use", "Registers"] {
        run(attempt).assert_ending(0, "application", "exit").assert_says("finished");
    }
}

#[test]
fn check_refuses_what_the_nested_monitor_cannot_be_combined_with() {
    let nested = |platform| Run::shipped("redis-nested", platform);
    let own = || Run::profile(PROFILE, Platform::Qemu);
    let binary = Run::shipped("binary", Platform::Qemu).set("machine.monitor=nested");
    for (run, cause) in [
        (nested(Platform::Linux), "cannot run on `linux`"),
        (nested(Platform::Qemu).on_xen(), "cannot run on `xen`"),
        (nested(Platform::Qemu).set("compartment.network.isolation=ept"), "combined with `ept`"),
        (nested(Platform::Qemu).set("machine.iommu=false"), "needs the IOMMU"),
        (nested(Platform::Qemu).set("machine.insecure-allow-wrpkru=true"), "behind a key"),
        (binary.set("app.insecure-writable-code=true"), "behind a key"),
        (own().set("machine.monitor=ring"), "only ring 0 can use"),
        (own().set("compartment.rogue.on-fault=restart"), "keeps page tables of its own"),
    ] {
        let refusal = run.verb("check", &[]);
        let said = String::from_utf8_lossy(&refusal.stderr);
        assert!(refusal.status.code() == Some(2) && said.contains(cause), "{cause}: {said}");
    }
    assert!(nested(Platform::Qemu).check().contains("Every compartment but `app` runs in ring 0"));
}
