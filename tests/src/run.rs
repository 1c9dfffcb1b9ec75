//! Says what to build and run.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::guest::{Finished, Guest};
use crate::host::{Platform, folder, output, tool};
use crate::link::Link;
use crate::turn::wait_for_turn;

const DEFAULT_TIMEOUT_SECONDS: u32 = 240;
const PROFILE_FILE: &str = "test.toml";

/// One use of `caisson run`, from a new and empty folder.
pub struct Run {
    command: Command,
    scratch: TempDir,
    /// The options that `build` shares with `run`.
    selection: Vec<String>,
    options: Vec<OsString>,
    arguments: Option<Vec<OsString>>,
    timeout_seconds: u32,
}

impl Run {
    /// A profile that ships with Caisson.
    pub fn shipped(name: &str, platform: Platform) -> Self {
        // Every path that the tool is given holds characters that shells and QEMU treat specially.
        let scratch = tempfile::Builder::new().prefix("caisson test, ").tempdir().unwrap();
        Self {
            command: tool(),
            scratch,
            selection: ["--profile", name, "--platform", platform.name()].map(Into::into).into(),
            options: Vec::new(),
            arguments: None,
            timeout_seconds: DEFAULT_TIMEOUT_SECONDS,
        }
    }

    /// A profile given as text, in which `{tests}` stands for this package's folder. Other paths
    /// are relative to the run's own folder: see [`Run::file`].
    pub fn profile(text: &str, platform: Platform) -> Self {
        let quoted = serde_json::to_string(folder()).unwrap();
        let text = text.replace("{tests}", &quoted[1..quoted.len() - 1]);
        Self::shipped(&format!("./{PROFILE_FILE}"), platform).file(PROFILE_FILE, &text)
    }

    /// A C program in `programs/`, such as `echo.c`, with no isolation.
    pub fn program(file: &str, platform: Platform) -> Self {
        Self::profile(&format!("app.sources = [\"{{tests}}/programs/{file}\"]"), platform)
    }

    /// An unmodified program of the host's, on the shipped `binary` profile. That has walls and a
    /// network: see [`Platform::runs_binaries`].
    pub fn binary(program: impl AsRef<OsStr>, platform: Platform) -> Self {
        Self::shipped("binary", platform).options([OsStr::new("--binary"), program.as_ref()])
    }

    /// Resumes a checkpoint.
    pub fn restore(file: &Path) -> Self {
        let run = Self { selection: Vec::new(), ..Self::shipped("", Platform::Linux) };
        run.options([OsStr::new("--restore"), file.as_ref()])
    }

    /// Moves the run to the `xen` platform, nested in QEMU even on a Xen host. It is not a
    /// [`Platform`], as each run first boots a dom0.
    pub fn on_xen(mut self) -> Self {
        let flag = self.selection.iter().position(|word| word == "--platform").unwrap();
        self.selection[flag + 1] = "xen".into();
        if launch::is_xen_host() { self.options(["--accel", "tcg"]) } else { self }
    }

    /// Writes a file in the run's folder.
    pub fn file(self, path: &str, text: &str) -> Self {
        let path = self.folder().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
        self
    }

    pub fn folder(&self) -> &Path {
        self.scratch.path()
    }

    /// Overrides a key of the profile, given as `KEY=VALUE`.
    pub fn set(mut self, assignment: &str) -> Self {
        self.selection.extend(["--set".into(), assignment.into()]);
        self
    }

    /// Adds options of `run`.
    pub fn options(mut self, options: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.options.extend(options.into_iter().map(|option| option.as_ref().into()));
        self
    }

    /// Replaces the application's arguments.
    pub fn arguments(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.arguments = Some(arguments.into_iter().map(|each| each.as_ref().into()).collect());
        self
    }

    /// Sets a variable in the environment of the tool, not of the guest.
    pub fn tool_variable(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn timeout_seconds(self, timeout_seconds: u32) -> Self {
        Self { timeout_seconds, ..self }
    }

    /// Forwards a TCP port, such as a [`free_port`](crate::free_port).
    pub fn port(self, host: u16, guest: u16) -> Self {
        self.options(["--port", &format!("{host}:{guest}")])
    }

    /// Runs the tool inside the link's namespace. The image is built first, since nothing can be
    /// fetched from there, so this comes after any [`Run::set`].
    pub fn inside(mut self, link: &Link) -> Self {
        self.build();
        link.namespace().enter(&mut self.command).unwrap();
        self
    }

    /// Runs `step` in the tool's process before the tool starts, after any [`Run::inside`].
    ///
    /// # Safety
    ///
    /// As for [`CommandExt::pre_exec`].
    pub unsafe fn before_tool(
        mut self,
        step: impl FnMut() -> std::io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        // SAFETY: the caller vouches for `step`.
        unsafe { self.command.pre_exec(step) };
        self
    }

    /// Attaches the guest to the link's device, with the address that [`Link::connect`] uses.
    pub fn on(self, link: &Link) -> Self {
        let address = format!("{}/{}", Link::SUBNET.guest, Link::SUBNET.prefix);
        self.inside(link).options(["--tap", Link::DEVICE, "--ip", &address])
    }

    /// Uses `caisson build`, which must succeed, and gives the path of the application's image.
    #[track_caller]
    pub fn build(&self) -> PathBuf {
        self.images().swap_remove(0)
    }

    /// Like [`Run::build`], with the path of each VM's image.
    #[track_caller]
    pub fn images(&self) -> Vec<PathBuf> {
        wait_for_turn();
        let paths = output(tool().arg("build").args(&self.selection).current_dir(self.folder()));
        paths.lines().map(|path| self.folder().join(path)).collect()
    }

    /// Uses `caisson check`, which must succeed, and gives the layout that it prints.
    #[track_caller]
    pub fn check(&self) -> String {
        output(tool().arg("check").args(&self.selection).current_dir(self.folder()))
    }

    /// Uses a verb that takes a profile, with `options`. It may fail.
    pub fn verb(&self, verb: &str, options: &[&str]) -> std::process::Output {
        wait_for_turn();
        let mut command = tool();
        command.arg(verb).args(&self.selection).args(options);
        command.current_dir(self.folder()).output().unwrap()
    }

    /// Starts the tool, with its standard input held open.
    pub fn start(self) -> Guest {
        wait_for_turn();
        let Self { mut command, scratch, selection, options, arguments, timeout_seconds } = self;
        command.current_dir(&scratch).arg("run").args(selection).args(options);
        command.args(["--timeout", &timeout_seconds.to_string()]);
        let result = scratch.path().join("result.json");
        command.arg("--result").arg(&result);
        if let Some(arguments) = arguments {
            command.arg("--").args(arguments);
        }
        Guest::start(command, scratch, result)
    }

    /// Runs to the end, with nothing on standard input.
    pub fn finish(self) -> Finished {
        self.start().finish()
    }
}
