//! What only a rogue VM can try: writing in the memory that it shares, and searching all its own.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use abi::layout::PAGE_BYTES;
use abi::link::LINK_BYTES;
use harness::{Platform, Run};

use super::elf::Elf;
use super::image::{Image, Try};
use crate::ept::traveller;
use crate::layout::EPT;

harness::on_each_platform!(
    a_callee_that_scribbles_gets_its_caller_only_errors_and_checked_values,
    a_caller_that_scribbles_is_refused_or_served_and_harms_nothing,
    without_its_checks_a_vm_is_brought_down_by_the_same_forged_calls,
    a_secret_in_one_vms_heap_is_in_no_other_vms_memory,
);

const SCRIBBLING: &str = r#"
    app.path = "{tests}/apps/honest"
    machine.memory = "64MiB"
    compartment.server.components = ["server"]

    [compartment.scribbler]
    components = ["scribbler"]
    isolation = "ept"
    on-fault = "restart"
    max-restarts = 100
    call-timeout = "500ms"
"#;

/// The application fails if it finds harm, and goes on until forgeries have been both let through
/// and refused, which shows that they reach the checks.
fn scribble_as(part: &str, platform: Platform) {
    let seed = std::env::var("CAISSON_FUZZ_SEED").unwrap_or("1".into());
    let run = Run::profile(SCRIBBLING, platform).arguments([part, &seed]).finish();
    let mut lines = run.assert_ending(0, "application", "exit").stdout.lines();
    assert_eq!(lines.next(), Some("forged values were checked, and the rest refused"), "{run}");
    assert_eq!(lines.filter(|line| line.ends_with(" ended in an error")).count(), 5, "{run}");
    assert_eq!(Vec::from_iter(run.result["restarts"].as_object().unwrap().keys()), ["scribbler"]);
    // Only the scribbler's own monitor stops it, and only where it may not write the doors.
    assert!(!run.stderr.contains("panic in"), "{run}");
}

fn a_callee_that_scribbles_gets_its_caller_only_errors_and_checked_values(platform: Platform) {
    scribble_as("callee", platform);
}

fn a_caller_that_scribbles_is_refused_or_served_and_harms_nothing(platform: Platform) {
    scribble_as("caller", platform);
}

fn without_its_checks_a_vm_is_brought_down_by_the_same_forged_calls(platform: Platform) {
    let image = Image::build(&Run::profile(SCRIBBLING, platform), platform);
    let forgery = Try { arguments: ["caller", "1"].map(String::from).into(), ..Try::default() };
    for patch in [Elf::remove_index_check, Elf::remove_slice_checks] {
        let (result, transcript) = image.with_other_patched(patch).boot(&forgery);
        // A fault in the scribbler's VM would be put down to `rogue`, the name that it runs under.
        assert!(result["status"] == 70 && result["compartment"] != "rogue", "{transcript}");
        assert!(!transcript.contains("forged values were checked"), "{transcript}");
    }
}

/// A page's entry in `/proc/PID/pagemap` says with these that it is present or swapped out.
const IN_USE: u64 = 3 << 62;

/// Every page of a process that holds more than zeros. For `qemu`, the guest's memory is among them.
fn dump(process: u32) -> Vec<u8> {
    let open = |name| File::open(format!("/proc/{process}/{name}")).unwrap();
    let (memory, pagemap, mut dump) = (open("mem"), open("pagemap"), Vec::new());
    let (mut range, mut whole, mut page) = (0..0, false, [0; PAGE_BYTES as usize]);
    for line in fs::read_to_string(format!("/proc/{process}/smaps")).unwrap().lines() {
        match Vec::from_iter(line.split_whitespace())[..] {
            [span, access, _, _, _, ..] if span.contains('-') => {
                let number = |hex| u64::from_str_radix(hex, 16).unwrap() / PAGE_BYTES;
                range =
                    span.split_once('-').map(|(start, end)| number(start)..number(end)).unwrap();
                // Another process may have written pages of these that this one has yet to touch.
                whole =
                    access.ends_with('s') && (range.end - range.start) * PAGE_BYTES <= LINK_BYTES;
            }
            ["Rss:" | "Swap:", kibibytes, _] if whole || kibibytes != "0" => {
                let numbers = std::mem::take(&mut range);
                let used = if whole { numbers.collect() } else { pages_in_use(&pagemap, numbers) };
                for number in used {
                    // The kernel's own pages, such as [vvar], cannot be read.
                    if memory.read_exact_at(&mut page, number * PAGE_BYTES).is_ok()
                        && page != [0; _]
                    {
                        dump.extend_from_slice(&page);
                    }
                }
            }
            _ => {}
        }
    }
    dump
}

fn pages_in_use(pagemap: &File, numbers: std::ops::Range<u64>) -> Vec<u64> {
    const UNUSED: [u8; 4096] = [0; _];
    let (mut used, mut entries) = (Vec::new(), UNUSED);
    for first in numbers.clone().step_by(UNUSED.len() / 8) {
        pagemap.read_exact_at(&mut entries, first * 8).unwrap();
        if entries != UNUSED {
            let entries = entries.as_chunks().0.iter().map(|&it| u64::from_le_bytes(it));
            used.extend(
                entries.zip(first..numbers.end).filter(|it| it.0 & IN_USE != 0).map(|it| it.1),
            );
        }
    }
    used
}

fn holds(dump: &[u8], word: u64) -> bool {
    // SAFETY: each pointer comes with the length of what it points at.
    !unsafe { libc::memmem(dump.as_ptr().cast(), dump.len(), (&raw const word).cast(), 8) }
        .is_null()
}

fn a_secret_in_one_vms_heap_is_in_no_other_vms_memory(platform: Platform) {
    const SEEDS: [u64; 2] = [0x5ec2_e7c0_de00_a115, 0xfa2a_5ec2_e7c0_de03];
    // For each process, whether it holds the application's secret, `far`'s, and a word that both keep.
    let holdings = |isolations: &[(&str, &str)]| {
        let [own, far] = SEEDS;
        let [keep, send] = [format!("own-secret={own}"), format!("far-secret={far}")];
        // The seed is sent again at the end, as the calls in between write over it.
        let actions = [&*keep, &send, "threads", "nest", &send, "stay"];
        let mut guest = traveller(isolations, platform).arguments(actions).start();
        guest.wait_for("staying");
        let words = [own.wrapping_mul(own), far.wrapping_mul(far), far];
        let dumps = guest.processes().into_iter().skip(1).map(dump);
        let mut found: Vec<_> = dumps.map(|dump| words.map(|word| holds(&dump, word))).collect();
        found.sort();
        found
    };
    let [near, far, app] = [[false; 3], [false, true, true], [true, false, true]];
    assert_eq!(holdings(&[("near", EPT), ("far", EPT)]), [near, far, app]);
    // With no wall, the argument need not leave its register.
    assert!(matches!(holdings(&[])[..], [[true, true, _]]));
}
