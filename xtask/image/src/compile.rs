//! Compiles a link unit, and reduces it to one object whose only global symbols are its entries.

use std::collections::BTreeSet;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};

use crate::generate::unit::Unit;
use crate::hardening::CHECKED_PREFIX;
use crate::optimise::{self, Job};
use crate::store::{Store, digest, refresh, stamp, update};
use crate::tools::{TARGET, Tools, run};
use crate::{artifacts, reproducible, symbols};

/// Without RELRO, which means nothing in a static image, calls are direct and not through a table.
const RUSTFLAGS: [&str; 4] =
    ["--cfg=caisson", "-Crelocation-model=pie", "-Cforce-frame-pointers=yes", "-Crelro-level=off"];

pub struct Compiler<'a> {
    pub root: &'a Path,
    pub store: &'a Store,
    pub tools: &'a Tools,
    pub progress: &'a dyn Fn(&str),
}

impl Compiler<'_> {
    /// Compiles `units` and their runtimes, as many at once as there are CPUs.
    pub fn compile<'a>(&self, units: impl IntoIterator<Item = &'a Unit>) -> Result<()> {
        let mut names = BTreeSet::new();
        let units = units.into_iter().flat_map(Unit::with_runtime);
        let jobs = units.filter(|unit| names.insert(unit.name())).map(|unit| {
            self.bitcode(unit).with_context(|| format!("cannot compile {}", unit.label))
        });
        optimise::all(jobs, self.progress)
    }

    /// The object of a compiled `unit`, with the C `program` that it serves, if any, linked into it.
    pub fn object(&self, unit: &Unit, program: Option<&upstream::Built>) -> Result<PathBuf> {
        let folder = self.folder(unit)?;
        let archive = folder.join(optimise::ARCHIVE);
        let runtime =
            unit.runtime.as_ref().map(|runtime| self.object(runtime, None)).transpose()?;
        let linked_with =
            [program.map(|it| it.key.clone()), unit.runtime.as_ref().map(|it| it.name())];
        let object = folder.join(match linked_with {
            [None, None] => "unit.o".into(),
            _ => format!("{}.o", digest(format!("{linked_with:?}"))),
        });
        let stamps = runtime.iter().chain([&archive]).map(|file| stamp(file));
        refresh(&object, &stamps.collect::<Result<String>>()?, |output| {
            self.reduce(unit, &archive, runtime.as_deref(), program, output)
        })
        .with_context(|| format!("cannot link {}", unit.label))?;
        Ok(object)
    }

    pub fn folder(&self, unit: &Unit) -> Result<PathBuf> {
        self.store.folder(&format!("units/{}", unit.name()))
    }

    /// Has Cargo compile the unit's crates, and returns what is left to do.
    fn bitcode(&self, unit: &Unit) -> Result<Job> {
        let (package, folder) = (unit.package(), &self.folder(unit)?);
        update(&folder.join("Cargo.toml"), unit.manifest())?;
        update(&folder.join("unit.rs"), &unit.source)?;
        // Cargo prunes its copy of the lock file, so an untouched one shows when to copy it again.
        let versions = fs::read(self.root.join("Cargo.lock")).context("cannot read Cargo.lock")?;
        if update(&folder.join("checkout.lock"), &versions)? {
            fs::write(folder.join("Cargo.lock"), versions)?;
        }

        // Build scripts watch the variable that allows unstable flags, so they need a folder for each.
        let hardened = !unit.rust_flags.is_empty();
        let kind = if hardened { "cargo-hardened" } else { "cargo" };
        let target = self.store.folder(&format!("{kind}-{}", reproducible::edition()))?;
        let flags = RUSTFLAGS.into_iter().chain(unit.rust_flags.iter().map(String::as_str));
        let flags = Vec::from_iter(flags);
        let (mut cargo, mut rustc) = (self.tools.cargo(), self.tools.rustc());
        for tool in [&mut cargo, rustc.args(&flags)] {
            tool.envs(hardened.then_some(("RUSTC_BOOTSTRAP", "1")));
        }
        reproducible::wrap(&mut cargo, self.store, self.tools)?;
        reproducible::hide(&mut rustc, folder, self.tools);
        cargo.current_dir(folder).args(["build", "--release", "--color=never", "--target", TARGET]);
        cargo.arg("--target-dir").arg(&target).env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
        cargo
            .env("CARGO_TERM_QUIET", "false")
            .stdin(Stdio::null())
            .arg("--message-format=json-render-diagnostics")
            .stdout(fs::File::create(folder.join(artifacts::FILE))?)
            .stderr(Stdio::piped());
        let mut cargo = cargo.spawn().context("cannot run cargo")?;
        let mut complaints = String::new();
        for line in BufReader::new(cargo.stderr.take().expect("it is piped")).lines() {
            let line = line?;
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                ["Compiling", name, ..] if name == package => {}
                ["Compiling", name, ..] => (self.progress)(&format!("Compiling {name}")),
                _ => complaints += &(line + "\n"),
            }
        }
        ensure!(cargo.wait()?.success(), "{}", complaints.trim_end());
        Job::new(&unit.label, rustc, &package, folder, &target)
    }

    fn reduce(
        &self,
        unit: &Unit,
        archive: &Path,
        runtime: Option<&Path>,
        program: Option<&upstream::Built>,
        output: &Path,
    ) -> Result<()> {
        let mut entries = symbols::defined_in_archive(archive)?;
        entries.retain(|symbol| unit.exports(symbol));
        let mut linker = self.tools.linker();
        linker.args(["-r", "--gc-sections", "--force-group-allocation", "-o"]).arg(output);
        linker.args(entries.iter().map(|entry| format!("--undefined={entry}")));
        // The unit comes first, so that its `memcpy` and kin take the place of libc's.
        linker.arg(archive).args(runtime).args(&unit.link_flags);
        if let Some(program) = program {
            linker.args(&program.inputs);
        }
        if unit.is_c_program {
            linker.arg("--undefined=_start");
            entries.push("_start".into());
        }
        run(&mut linker)?;

        let mut objcopy = self.tools.objcopy();
        objcopy.args([
            "--remove-section=.llvmbc",
            "--remove-section=.llvmcmd",
            "--remove-section=.llvm_addrsig",
        ]);
        // With no symbol to keep, objcopy would keep them all.
        objcopy.args(
            entries
                .iter()
                .map(String::as_str)
                .chain(["caisson.nothing"])
                .map(|entry| format!("--keep-global-symbol={entry}")),
        );
        objcopy.args(entries.iter().filter_map(|entry| {
            Some(format!("--redefine-sym={entry}={}", entry.strip_prefix(CHECKED_PREFIX)?))
        }));
        run(objcopy.arg(output)).map(drop)
    }
}
