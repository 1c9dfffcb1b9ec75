//! What each hardening asks of rustc and of clang.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use abi::hardening::Shadow;
use anyhow::Result;
use profile::Hardening;

use crate::plan::Compartment;
use crate::store::digest;

const MUSL_IGNORE_LIST: &str = include_str!("../../../../crates/lib/libc/musl/unchecked.txt");

/// Options of LLVM's own, which both compilers pass on.
fn llvm_options(hardening: Hardening, shadow: Shadow) -> Vec<String> {
    match hardening {
        Hardening::Asan => vec![
            format!("-asan-mapping-offset={:#x}", shadow.offset),
            "-asan-use-after-return=never".into(),
            // The monitor poisons the redzones of statics, at boot and at each restart.
            "-asan-constructor-kind=none".into(),
            "-asan-destructor-kind=none".into(),
        ],
        Hardening::SafeStack => vec!["-safestack-use-pointer-address".into()],
        Hardening::Ubsan | Hardening::Cfi | Hardening::StackProtector => Vec::new(),
    }
}

/// Empty unless the compartment's Rust is hardened. That of a C application only carries its calls.
pub fn rust_flags(compartment: &Compartment) -> Vec<String> {
    let mut flags = Vec::new();
    for &hardening in compartment.hardening.iter().filter(|_| !compartment.is_c_program) {
        let own: &[_] = match hardening {
            Hardening::Asan => &["-Zsanitizer=address"],
            Hardening::Ubsan => &["-Coverflow-checks=on", "-Zub-checks=yes"],
            // LLVM would merge functions that have the same code and different types.
            Hardening::Cfi => &["-Zsanitizer=kcfi", "-Zmerge-functions=disabled"],
            Hardening::SafeStack => &["-Zsanitizer=safestack"],
            Hardening::StackProtector => &["-Zstack-protector=strong"],
        };
        flags.extend(own.iter().map(|&flag| flag.to_owned()));
        if hardening == Hardening::Cfi && compartment.has_c {
            // The two languages agree on a function's type only with these.
            flags.push("-Zsanitizer-cfi-normalize-integers".into());
            flags.push("-Zsanitizer-cfi-generalize-pointers".into());
        }
        let options = llvm_options(hardening, compartment.shadow());
        flags.extend(options.iter().map(|option| format!("-Cllvm-args={option}")));
    }
    if !flags.is_empty() {
        // Cargo first probes the compiler with these flags alone, and `kcfi` insists on this one.
        flags.push("-Cpanic=abort".into());
        // The runtime is Caisson's, and `core` and `alloc` come prebuilt with no checks.
        flags.push("-Zexternal-clangrt".into());
        flags.push("-Cunsafe-allow-abi-mismatch=sanitizer,sanitizer-cfi-normalize-integers".into());
    }
    flags
}

/// Flags for a compartment's C. They follow the user's own.
pub struct CFlags {
    pub program: Vec<String>,
    pub libc: Vec<String>,
}

impl CFlags {
    /// Leaves a file that the flags name in `store`.
    pub fn of(store: &Path, compartment: &Compartment) -> Result<Self> {
        let program = clang_flags(&compartment.hardening, compartment.shadow());
        let mut libc = clang_flags(&compartment.libc_hardening, compartment.shadow());
        if compartment.libc_hardening.contains(&Hardening::Asan) {
            // musl's string routines then read bytes, and not words that run past a string's end.
            libc.push("-U__GNUC__".into());
            let list = store.join(format!("musl-{}.txt", digest(MUSL_IGNORE_LIST)));
            if !list.exists() {
                fs::create_dir_all(store)?;
                let draft = tempfile::NamedTempFile::new_in(store)?;
                fs::write(&draft, MUSL_IGNORE_LIST)?;
                draft.persist(&list)?;
            }
            libc.push(format!("-fsanitize-ignorelist={}", list.display()));
        }
        if compartment.libc_hardening.contains(&Hardening::Ubsan) {
            // musl counts on what its compilers do in these cases, on paths that any program takes.
            let relied_on =
                "shift-base,signed-integer-overflow,pointer-overflow,alignment,null,object-size";
            libc.push(format!("-fno-sanitize={relied_on}"));
        }
        if compartment.libc_hardening.contains(&Hardening::SafeStack) {
            // The second stack's canary is always the thread block's, which musl starts without.
            libc.retain(|flag| !flag.contains("stack-protector"));
        }
        Ok(Self { program, libc })
    }
}

fn clang_flags(chosen: &BTreeSet<Hardening>, shadow: Shadow) -> Vec<String> {
    let mut flags = Vec::new();
    for &hardening in chosen {
        let own: &[_] = match hardening {
            Hardening::Asan => &["-fsanitize=address", "-fsanitize-address-globals-dead-stripping"],
            // The check of `function` reads what `cfi` keeps before a function, and is that one's job.
            Hardening::Ubsan => &[
                "-fsanitize=undefined",
                "-fno-sanitize=function",
                "-fno-sanitize-recover=undefined",
            ],
            // C programs cast freely between functions that differ only in what they point to.
            Hardening::Cfi => &[
                "-fsanitize=kcfi",
                "-fsanitize-cfi-icall-experimental-normalize-integers",
                "-fsanitize-cfi-icall-generalize-pointers",
            ],
            Hardening::SafeStack => &["-fsanitize=safe-stack"],
            // A C library runs before there is a thread block to keep a canary in.
            Hardening::StackProtector => {
                &["-fstack-protector-strong", "-mstack-protector-guard=global"]
            }
        };
        flags.extend(own.iter().map(|&flag| flag.to_owned()));
        for option in llvm_options(hardening, shadow) {
            flags.extend(["-mllvm".into(), option]);
        }
    }
    flags
}
