//! Optimises a program as a whole, so that calls between its files can be inlined.
//!
//! The project's makefiles yield bitcode that is not yet optimised, and one run of the compiler does
//! the rest. That takes about as much work as compiling the files apart, and leaves an ordinary
//! object, so linking an image is no slower.

use std::ffi::OsStr;
use std::process::Command;

use anyhow::Result;

use crate::{MissingTool, Toolchain, command};

/// Follows the other flags of every step before the merge.
pub const DEFER_FLAGS: [&str; 3] = ["-flto", "-Xclang", "-disable-llvm-passes"];

const INTERNALISE: [&str; 2] =
    ["-passes=internalize,globaldce", "-internalize-public-api-list=main"];

/// Unrolled loops are larger, and slower to translate under an emulator. gcc's `-O2` has none either.
const FINISH: [&str; 5] = ["-fno-unroll-loops", "-c", "merged.bc", "-o", "merged.o"];

/// Everything here that can change the result.
pub const KEY_FIELDS: [&[&str]; 3] = [&DEFER_FLAGS, &INTERNALISE, &FINISH];

/// The compiler that finishes the program. See [`run`].
pub const SCRIPT: &str = "clang-to-finish";

/// A sanitizer makes several times as much code, which would take minutes on one CPU.
pub fn is_wanted(cflags: &[String]) -> bool {
    !cflags.iter().any(|flag| flag.starts_with("-fsanitize="))
}

/// Makes the archive `output` of the archives `inputs`. `start` runs a program in their top folder.
pub fn run(
    toolchain: &Toolchain,
    start: impl Fn(&OsStr) -> Command,
    cflags: &[String],
    inputs: &[&str],
    output: &str,
) -> Result<()> {
    let run = |program: &OsStr, words: &[&[&str]]| {
        let mut command = start(program);
        command.args(words.concat());
        command::run(command).map(drop)
    };
    let archiver = toolchain.ar.as_os_str();
    if !is_wanted(cflags) {
        return run(archiver, &[&["qcL", output], inputs]);
    }
    let beside_archiver = |tool| -> Result<_> {
        let file = toolchain.ar.canonicalize()?.with_file_name(tool);
        Ok(file.is_file().then_some(file).ok_or(MissingTool { tool, package: "llvm-22" })?)
    };
    run(beside_archiver("llvm-link")?.as_os_str(), &[inputs, &["-o", "linked.bc"]])?;
    run(beside_archiver("opt")?.as_os_str(), &[&INTERNALISE, &["linked.bc", "-o", "merged.bc"]])?;
    run("sh".as_ref(), &[&[&format!("../{SCRIPT}")], &FINISH])?;
    run(archiver, &[&["qc", output, "merged.o"]])
}
