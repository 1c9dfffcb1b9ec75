//! Starts process 1: the linked program, or the one that the first argument names.

use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::vec;

use abi::plan::{App, NONE};
use linux_raw_sys::general::{AT_FDCWD, O_RDONLY, O_WRONLY};
use monitor::Setting;
use monitor::app::{Protection, Space};

use crate::errno::{self, EIO, Errno, Result};
use crate::file::{ConsoleInput, ConsoleOutput};
use crate::loader::{self, Strings};
use crate::memory::{AddressSpace, READ_WRITE};
use crate::process::Process;
use crate::thread::{Seat, Start};
use crate::watch::Watchers;
use crate::{calls, clock, housekeeper};

/// Starts the application's first thread, and stays behind as the housekeeper.
pub fn start() -> ! {
    calls::install_table();
    let app = &monitor::plan().expect("an image has a plan").app;
    let process = Process::new(AddressSpace::new(Space::INITIAL, app.main_stack_bytes));
    let input = Rc::new(Watchers::default());
    calls::set_tracing(monitor::setting(Setting::Trace, 0, &mut []).is_ok());
    if (app.entry != NONE || app.exports != NONE)
        && let Err(error) = launch(app, &process, &input)
    {
        monitor::log(format_args!("cannot start the application: errno {}", error.number()));
        monitor::exit(abi::boot::STATUS_REFUSED);
    }
    housekeeper::run(&process, &input)
}

fn launch(app: &App, process: &Rc<Process>, input: &Rc<Watchers>) -> Result<()> {
    clock::synchronise()?;
    crate::etc::await_lease();
    vfs::prepare()?;
    process.install(ConsoleInput::new(input.clone()), O_RDONLY)?;
    process.install(ConsoleOutput::new(console::Stream::Output), O_WRONLY)?;
    process.install(ConsoleOutput::new(console::Stream::Error), O_WRONLY)?;

    let memory = process.memory().ok_or(EIO)?;
    for (span, protection) in [
        (app.code, Protection::READ | Protection::EXECUTE),
        (app.constants, Protection::READ),
        (app.statics, READ_WRITE),
    ] {
        // SAFETY: the plan gives these to the application, and the monitor maps them at boot.
        unsafe { memory.borrow_mut().add_image(span.range(), protection) };
    }
    let (mut arguments, environment) =
        (settings(Setting::Argument)?, settings(Setting::Environment)?);
    if arguments.is_empty() {
        arguments.push(b"app")?;
    }
    let path = arguments.iter().next().unwrap_or_default().to_vec();
    let start = if app.exports == NONE {
        let context = loader::linked(app, &mut memory.borrow_mut(), arguments, environment)?;
        Start::Registers { context: Box::new(context), id_word: None }
    } else {
        let program = loader::prepare(process, (AT_FDCWD, &path, true), arguments, environment)
            .unwrap_or_else(|error| refuse(&path, error));
        process.executable.replace(program.path.clone());
        Start::Program(Box::new(program))
    };
    let thread = Seat::new(Space::INITIAL)?.fill(process.id, process, memory, start);
    thread.name.set(loader::name_of(&path));
    crate::process::shadow::rename(process.id, thread.name.get());
    Ok(())
}

/// Ends a run whose first program cannot be loaded.
pub fn refuse(path: &[u8], error: Errno) -> ! {
    let why = match error {
        errno::ENOENT | errno::ENOTDIR => "it or its interpreter is not in any mounted folder",
        errno::EACCES | errno::EISDIR => "it or its interpreter is not an executable file",
        errno::ENOEXEC => "it is neither a script with #! nor an x86-64 program that fits here",
        errno::ELOOP => "there are too many symbolic links or interpreters on the way to it",
        errno::E2BIG => "its arguments and environment are too long",
        errno::ENOMEM => "there is not enough memory",
        _ => "it or its interpreter is damaged or cannot be read",
    };
    let (path, number) = (path.escape_ascii(), error.number());
    monitor::log(format_args!("cannot load {path}: {why} (errno {number})"));
    monitor::exit(abi::boot::STATUS_REFUSED)
}

/// Every value of a setting.
fn settings(setting: Setting) -> Result<Strings> {
    let value = |index| {
        let mut value = vec![0; monitor::setting(setting, index, &mut []).ok()?];
        monitor::setting(setting, index, &mut value).ok().map(|_| value)
    };
    let mut strings = Strings::default();
    (0..).map_while(value).try_for_each(|value| strings.push(&value))?;
    Ok(strings)
}
