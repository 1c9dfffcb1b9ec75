//! Mutates valid profiles: each result is a sound profile or a diagnostic with a line.

use std::collections::BTreeSet;

use profile::{Profile, limits};

use crate::keys::EVERY_KEY;
use crate::{BASE, Checkout};

const CHILD: &str = "extends = \"base\"\n[compartment.other]\ncomponents = [\"net\", \"sched\"]\n\
    on-fault = \"restart\"\nmax-restarts = 3\ncall-timeout = \"50ms\"\n";

/// Separated by spaces.
const TOKENS: &str = "[ ] { } \" ' = . , # \n \r \t \0 \u{feff} \u{202e} é 界 \\u0000 \"\"\" [] {} \
    0 -1 1e999 99999999999999999999 true 1979-05-27 app system monitor net sched hello components \
    extends compartment component path sources heap none ept dhcp 64KiB 64GiB \
    on-fault restart max-restarts call-timeout 20ms 1h 1e308s 4294967296 assert";

/// SplitMix64.
struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ (mixed >> 31)) as usize % bound
    }

    fn pick<'a>(&mut self, choices: impl IntoIterator<Item = &'a str>) -> &'a str {
        let choices: Vec<_> = choices.into_iter().collect();
        choices[self.below(choices.len())]
    }

    fn mutate(&mut self, text: &str) -> Vec<u8> {
        let mut bytes = text.as_bytes().to_vec();
        for _ in 0..=self.below(2) {
            let at = self.below(bytes.len() + 1);
            let run = |is_inside: fn(u8) -> bool| {
                let before = bytes[..at].iter().rev().take_while(|&&byte| is_inside(byte)).count();
                at - before..at + bytes[at..].iter().take_while(|&&byte| is_inside(byte)).count()
            };
            let word = run(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
            let line = run(|byte| byte != b'\n');
            let (range, replacement) = match self.below(6) {
                0 => (at..(at + 1).min(bytes.len()), vec![self.below(256) as u8]),
                1 => (at..at, self.pick(TOKENS.split(' ')).into()),
                2 | 3 => (word, self.pick(TOKENS.split(' ')).into()),
                4 => (line, Vec::new()),
                _ => (line, self.pick(EVERY_KEY.lines()).into()),
            };
            bytes.splice(range, replacement);
        }
        bytes
    }
}

fn assert_sound(profile: &Profile) {
    let [app, system, rest @ ..] = &profile.compartments[..] else { panic!("{profile:?}") };
    assert_eq!((&*app.name, &*system.name), ("app", "system"));
    assert_eq!(app.components, [&*profile.app.component]);
    assert!(rest.is_sorted_by(|a, b| a.name < b.name));
    assert!(rest.iter().all(|compartment| !compartment.components.is_empty()));
    let mut placed: Vec<_> = profile.components().map(|component| &*component.name).collect();
    placed.sort();
    assert_eq!(placed, Vec::from_iter(profile.catalog.reachable_from(&profile.app.component)));
    assert!((limits::MEMORY.least..=limits::MEMORY.most).contains(&profile.machine.memory_bytes));
}

#[test]
fn mutated_profiles_are_read_or_refused() {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (seed, runs) = (setting("CAISSON_FUZZ_SEED", 1), setting("CAISSON_FUZZ_RUNS", 3000));
    let (checkout, mut random) = (Checkout::new(), Random(seed));
    let (mut accepted, mut causes) = (0, BTreeSet::new());
    for run in 0..runs {
        let original = random.pick([BASE, EVERY_KEY, CHILD]);
        let (text, assignment) = if run % 4 == 0 {
            let assignment = random.pick(["app.env.A=b", "compartment.x.components=[\"net\"]"]);
            (
                original.into(),
                Some(String::from_utf8_lossy(&random.mutate(assignment)).into_owned()),
            )
        } else {
            (random.mutate(original), None)
        };
        let attempt = || match checkout.load_with(&text, assignment.as_deref().as_slice()) {
            Ok(profile) => {
                assert_sound(&profile);
                None
            }
            Err(error) => {
                assert!(error.place().is_some() && error.to_string().starts_with("error: "));
                Some(error.message().split('`').next().unwrap().to_owned())
            }
        };
        match std::panic::catch_unwind(attempt) {
            Ok(None) => accepted += 1,
            Ok(Some(cause)) => drop(causes.insert(cause)),
            Err(_) => panic!("seed {seed}, --set {assignment:?}: {}", text.escape_ascii()),
        }
    }
    println!("{accepted} of {runs} were accepted; the rest gave {} causes", causes.len());
    assert!(accepted > runs / 20 && causes.len() > 20, "the mutations hardly pass the parser");
}
