//! Runs the real trampolines on the host's protection keys, in a child process built from `child/`.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Output};
use std::{env, fs};

use abi::public::{HAS_AVX, HAS_AVX512};
use backend::Isolation::{MpkSharedStack, MpkSwitchedStack};
use backend::{Backend, Crossing, Isolation, Side, Stacks, symbol};
use backend_mpk::{Mpk, keys};
use tempfile::TempDir;

const CALLER_MARK: u64 = 0xca11e4;
const CALLEE_MARK: u64 = 0xca11ee;
const SECRETS: [u64; 2] = [0x5ec1, 0x5ec2];
const SIGILL: i32 = 4;
const SIGSEGV: i32 = 11;

/// In the order of the child's snapshots.
const GENERAL: &str = "rax rbx rcx rdx rsi rdi rbp rsp r8 r9 r10 r11 r12 r13 r14 r15";
const SAVED: [&str; 6] = ["rbx", "rbp", "r12", "r13", "r14", "r15"];

/// The child's own stack and statics have key 0, so here it is writable.
fn pkru(own_key: u8) -> u32 {
    keys::pkru([0, own_key])
}

fn host_has_keys() -> bool {
    let cpu = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let has_keys = cpu.split_whitespace().any(|flag| flag == "ospke");
    if !has_keys {
        // The test runner hides what `eprintln!` writes in a test that passes.
        let test = std::thread::current().name().unwrap_or("a test").to_owned();
        let line = format!("NOT RUN: {test}: the CPU has no protection keys\n");
        io::stderr().write_all(line.as_bytes()).unwrap();
    }
    has_keys
}

/// Each way of clearing vector registers that this CPU can run.
fn vector_features() -> impl Iterator<Item = u64> {
    let avx = is_x86_feature_detected!("avx").then_some(HAS_AVX);
    let avx512 = is_x86_feature_detected!("avx512f").then_some(HAS_AVX | HAS_AVX512);
    [Some(0), avx, avx512].into_iter().flatten()
}

type Registers = BTreeMap<String, u64>;

struct Seen {
    before: Registers,
    inside: Registers,
    after: Registers,
    callee_top: u64,
    edge: u64,
    /// The caller's word in its table of tops, which starts as zero.
    caller_top_after: u64,
}

fn holding(registers: &Registers, value: u64) -> Vec<&str> {
    registers.iter().filter(|&(_, &held)| held == value).map(|(name, _)| &**name).collect()
}

struct Gate(TempDir);

impl Gate {
    fn build(mechanism: Isolation, keep_registers: bool) -> Self {
        let switched = mechanism == MpkSwitchedStack;
        let side = |name, key, index| Side {
            name,
            index,
            pkru: pkru(key),
            stacks: Stacks { index, first_thread_pointer: 0, stride: 0 },
            needs_tls: false,
            holds_tls: false,
            floats: false,
            restartable: false,
            timed: false,
            called_back: false,
        };
        let crossing = Crossing {
            caller: side("near", 2, 0),
            callee: side("far", 3, switched.into()),
            mechanism,
            edge: 0,
            calls_back: false,
            gate: "far.answer",
            skips_preconditions: false,
            tag: 1,
            counted: false,
            logged: false,
            keep_registers,
            from_ring_3: false,
        };
        let sides = format!(
            include_str!("child/sides.S"),
            caller_secrets = symbol::secrets("near", "near", "far"),
            callee_secrets = symbol::secrets("far", "near", "far"),
            caller_tops = symbol::tops(0),
            callee_tops = symbol::tops(1),
            edge = symbol::edge(0),
            trampoline = symbol::trampoline("near", crossing.gate),
            entry = symbol::entry(crossing.gate),
            caller_mark = CALLER_MARK,
            callee_mark = CALLEE_MARK,
            // Only a switched gate claims to survive a callee that breaks the calling convention.
            soil_saved = u8::from(switched),
        );
        let trampoline = Mpk.trampoline(&crossing).to_string();
        let assembly = [&backend::prelude(), Mpk.macros(), &trampoline, &sides].join("\n");

        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        fs::write(folder.path().join("gates.S"), assembly).unwrap();
        fs::write(folder.path().join("child.rs"), include_str!("child/program.rs")).unwrap();
        let mut rustc = Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()));
        let built = rustc
            .args(["--edition=2024", "-Crelocation-model=static", "child.rs"])
            .current_dir(&folder)
            .output()
            .unwrap();
        assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
        Self(folder)
    }

    fn run(&self, pkru: u32, vector_features: u64, fault: &str) -> Output {
        let arguments = [&pkru.to_string(), &vector_features.to_string(), fault];
        Command::new(self.0.path().join("child")).args(arguments).output().unwrap()
    }

    /// Crosses, and checks what every gate promises.
    fn cross(&self, vector_features: u64) -> Seen {
        let output = self.run(pkru(2), vector_features, "");
        assert!(output.status.success(), "{output:?}");
        let text = String::from_utf8(output.stdout).unwrap();
        let mut words = text.split_whitespace().map(|word| word.parse::<u64>().unwrap());
        let [before, inside, after] = [(); 3].map(|()| {
            let vectors = (0..16).map(|index| format!("xmm{index}"));
            let names = GENERAL.split(' ').map(Into::into).chain(vectors).chain(["pkru".into()]);
            names.zip(&mut words).collect::<Registers>()
        });
        let [callee_top, edge, caller_top_after] = [(); 3].map(|()| words.next().unwrap());
        let seen = Seen { before, inside, after, callee_top, edge, caller_top_after };

        let arguments = ["rdi", "rsi", "rdx", "rcx", "r8", "r9"].map(|name| seen.inside[name]);
        assert_eq!(arguments, [1, 2, 3, 4, 5, seen.edge]);
        assert_eq!([seen.after["rax"], seen.after["rdx"]], [6, 7]);
        assert_eq!(
            [seen.inside["pkru"], seen.after["pkru"]],
            [3, 2].map(|key| u64::from(pkru(key)))
        );
        assert_eq!(seen.inside["rsp"] % 16, 8, "the callee's stack is aligned as after a call");
        assert_eq!(seen.after["rsp"], seen.before["rsp"]);
        assert_eq!(SAVED.map(|name| seen.after[name]), [CALLER_MARK; 6]);
        for registers in [&seen.inside, &seen.after] {
            assert!(SECRETS.iter().all(|&secret| holding(registers, secret).is_empty()));
        }
        seen
    }
}

#[test]
fn a_shared_stack_gate_changes_keys_and_keeps_the_stack() {
    if host_has_keys() {
        let seen = Gate::build(MpkSharedStack, false).cross(0);
        assert!((1..64).contains(&(seen.before["rsp"] - seen.inside["rsp"])));
    }
}

#[test]
fn a_switched_stack_gate_changes_stacks_and_clears_registers_both_ways() {
    if !host_has_keys() {
        return;
    }
    let gate = Gate::build(MpkSwitchedStack, false);
    for seen in vector_features().map(|features| gate.cross(features)) {
        assert_eq!((seen.inside["rsp"], seen.caller_top_after), (seen.callee_top - 8, 0));
        assert_eq!(holding(&seen.inside, CALLER_MARK), [""; 0]);
        assert_eq!(holding(&seen.after, CALLEE_MARK), [""; 0]);
    }
}

#[test]
fn keeping_registers_lets_each_side_see_the_others() {
    if host_has_keys() {
        let seen = Gate::build(MpkSwitchedStack, true).cross(0);
        assert_eq!(seen.inside["rsp"], seen.callee_top - 8);
        assert_eq!(["r12", "xmm0", "xmm15"].map(|name| seen.inside[name]), [CALLER_MARK; 3]);
        assert_eq!(["rsi", "xmm0", "xmm15"].map(|name| seen.after[name]), [CALLEE_MARK; 3]);
    }
}

#[test]
fn a_wrong_secret_or_a_third_party_is_refused() {
    if !host_has_keys() {
        return;
    }
    for mechanism in [MpkSharedStack, MpkSwitchedStack] {
        let gate = Gate::build(mechanism, false);
        gate.cross(0);
        for secret in ["call-secret", "return-secret"] {
            assert_eq!(gate.run(pkru(2), 0, secret).status.signal(), Some(SIGILL), "{secret}");
        }
        assert_eq!(gate.run(pkru(1), 0, "").status.signal(), Some(SIGSEGV));
    }
}
