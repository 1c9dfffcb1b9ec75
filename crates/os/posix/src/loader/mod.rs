//! Starts programs as Linux would: the linked one, and with the `loader` feature, ELF files and scripts.

mod headers;
mod image;
mod script;
mod stack;
mod strings;

use alloc::format;
use alloc::vec::Vec;

use abi::plan::App;
use image::{Executable, Image};
use linux_raw_sys::general::{AT_FDCWD, RLIMIT_STACK};
use linux_raw_sys::{auxvec, elf};
use monitor::app::{APP_SPACE, Context, Protection, Registers};
use stack::Stack;
pub use strings::Strings;
use vfs::OpenFlags;
use zerocopy::IntoBytes;

use crate::credentials::Credentials;
use crate::errno::{E2BIG, ELIBBAD, ELOOP, ENOENT, ENOEXEC, ENOSYS, Result, require};
use crate::file::{Node, joined};
use crate::layouts::ProgramHeader;
use crate::memory::{ANONYMOUS, AddressSpace, Backing, READ_WRITE, allows_writable_code, exports};
use crate::process::Process;
use crate::thread::NAME_BYTES;

pub const IS_PRESENT: bool = cfg!(feature = "loader");

/// How many scripts may stand before the program that runs, as on Linux.
const MAX_SCRIPTS: usize = 5;

/// What strings may take however small the stack: Linux's `ARG_MAX`.
const MIN_STRING_ROOM_BYTES: u64 = 128 << 10;

/// A program that has been read and checked.
pub struct Program {
    /// Of the ELF file, which for a script is its interpreter.
    pub path: Vec<u8>,
    /// For its first thread.
    pub name: [u8; NAME_BYTES],
    /// The path as it was given.
    file_name: Vec<u8>,
    image: Image,
    interpreter: Option<Image>,
    arguments: Strings,
    environment: Strings,
    stack_bytes: u64,
}

/// The name of a thread that runs the program at `path`.
pub fn name_of(path: &[u8]) -> [u8; NAME_BYTES] {
    let base = path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    let mut name = [0; NAME_BYTES];
    name[..NAME_BYTES - 1].iter_mut().zip(base).for_each(|(to, from)| *to = *from);
    name
}

/// Does all of an `execveat` that can fail and leave the caller as it was. An empty `path` stands
/// for `directory` itself. `follow` says whether to follow a final symbolic link.
pub fn prepare(
    process: &Process,
    (directory, path, follow): (i32, &[u8], bool),
    mut arguments: Strings,
    environment: Strings,
) -> Result<Program> {
    require(IS_PRESENT, ENOSYS)?;
    let is_by_descriptor = directory != AT_FDCWD && !path.starts_with(b"/");
    require(is_by_descriptor || !path.is_empty(), ENOENT)?;
    let file_name = if is_by_descriptor {
        process.descriptors.borrow().get(directory)?;
        let separator = if path.is_empty() { "" } else { "/" };
        [format!("/dev/fd/{directory}{separator}").as_bytes(), path].concat()
    } else {
        joined(&[path])?
    };
    let flags = if follow { OpenFlags::empty() } else { OpenFlags::NO_FOLLOW };
    let mut executable = match path {
        [] => Executable::open(process, AT_FDCWD, &file_name, OpenFlags::empty())?,
        _ => Executable::open(process, directory, path, flags)?,
    };
    if arguments.is_empty() {
        arguments.push(b"")?;
    }

    let open = |path: &[u8]| Executable::open(process, AT_FDCWD, path, OpenFlags::empty());
    let mut path = joined(&[&file_name])?;
    for depth in 0.. {
        if !executable.head.starts_with(b"#!") {
            break;
        }
        let (interpreter, option) = script::parse(&executable.head)?;
        let mut longer = Strings::default();
        let first = [Some(interpreter), option, Some(&path[..])].into_iter().flatten();
        first.chain(arguments.iter().skip(1)).try_for_each(|string| longer.push(string))?;
        (arguments, path) = (longer, joined(&[interpreter])?);
        executable = open(&path)?;
        require(depth < MAX_SCRIPTS, ELOOP)?;
    }

    let limit_bytes = process.soft_limit(RLIMIT_STACK);
    let string_bytes = arguments.stack_bytes() + environment.stack_bytes() + file_name.len() as u64;
    let room_bytes = (limit_bytes / 4).clamp(MIN_STRING_ROOM_BYTES, strings::MAX_TOTAL_BYTES);
    require(string_bytes < room_bytes, E2BIG)?;

    let (image, interpreter) = executable.into_image()?;
    let interpreter = interpreter.map(|path| {
        let parsed = open(&path)?.into_image();
        parsed
            .map(|(image, _)| image)
            .map_err(|error| if error == ENOEXEC { ELIBBAD } else { error })
    });
    Ok(Program {
        path: image.file.downcast::<Node>().and_then(|node| node.path().ok()).unwrap_or(path),
        name: name_of(&file_name),
        file_name,
        image,
        interpreter: interpreter.transpose()?,
        arguments,
        environment,
        stack_bytes: limit_bytes.max(string_bytes + MIN_STRING_ROOM_BYTES),
    })
}

fn context_at(entry: u64, stack_pointer: u64) -> Context {
    let mut context = Context::initial();
    (context.registers.rip, context.registers.rsp) = (entry, stack_pointer);
    context
}

impl Program {
    /// Puts it in an empty space, on a thread of that space, and returns its first registers.
    pub fn load(self, memory: &mut AddressSpace, credentials: &Credentials) -> Result<Context> {
        let headers = &self.image.headers;
        // Most programs that ask for this do so by mistake, and run without it.
        let is_executable = headers.wants_executable_stack && allows_writable_code();
        let extra = if is_executable { Protection::EXECUTE } else { Protection::empty() };
        memory.map_stack(self.stack_bytes, READ_WRITE | extra)?;
        let bias = self.image.map(memory)?;
        memory.start_heap_after(headers.span.end.wrapping_add(bias));
        let entry = headers.entry.wrapping_add(bias);
        let (base, first) = match &self.interpreter {
            Some(image) => {
                image.map(memory).map(|base| (base, image.headers.entry.wrapping_add(base)))?
            }
            None => (0, entry),
        };
        require(first < APP_SPACE.end, ENOEXEC)?;

        let (strings, top) = ([&self.arguments, &self.environment], memory.main_stack().end);
        let (mut stack, file_name) = Stack::new(memory, top, strings, &self.file_name)?;
        let vdso = exports().map(|it| (auxvec::AT_SYSINFO_EHDR, it.vdso)).filter(|it| it.1 != 0);
        let entries = vdso.into_iter().chain(stack.common_entries(credentials)?).chain([
            (auxvec::AT_PHDR, headers.table.0.wrapping_add(bias)),
            (auxvec::AT_PHENT, headers::HEADER_BYTES),
            (auxvec::AT_PHNUM, headers.table.1),
            (auxvec::AT_BASE, base),
            (auxvec::AT_FLAGS, 0),
            (auxvec::AT_ENTRY, entry),
            (auxvec::AT_EXECFN, file_name),
        ]);
        Ok(context_at(first, stack.finish(strings, entries)?))
    }
}

/// Maps and writes the stack of the linked program, and returns its first registers.
pub fn linked(
    app: &App,
    memory: &mut AddressSpace,
    arguments: Strings,
    environment: Strings,
) -> Result<Context> {
    // With no `PT_PHDR` beside it, a C library takes the header's address as absolute.
    let tls = ProgramHeader {
        kind: elf::PT_TLS,
        flags: elf::PF_R,
        address: app.tls_image.start,
        file_bytes: app.tls_image.bytes(),
        memory_bytes: app.tls_bytes,
        align: app.tls_align.max(1),
        ..ProgramHeader::default()
    };
    let (strings, range) = ([&arguments, &environment], memory.main_stack());
    memory.map(range.clone(), ANONYMOUS, true)?;
    let first = arguments.iter().next().unwrap_or_default();
    let (mut stack, file_name) = Stack::new(memory, range.end, strings, first)?;
    let entries = stack.common_entries(&Credentials::default())?.into_iter().chain([
        (auxvec::AT_PHDR, stack.push_aligned(tls.as_bytes())?),
        (auxvec::AT_PHENT, headers::HEADER_BYTES),
        (auxvec::AT_PHNUM, 1),
        (auxvec::AT_ENTRY, app.entry),
        (auxvec::AT_EXECFN, file_name),
    ]);
    Ok(context_at(app.entry, stack.finish(strings, entries)?))
}

/// Whether a loaded program is in the middle of what stands for one of its instructions: in a stub,
/// or on the stack that stubs make their calls on. A signal's handler must not see that.
pub fn defers_signals(memory: &AddressSpace, registers: &Registers) -> bool {
    IS_PRESENT
        && memory.areas().at(registers.rip).is_some_and(|(_, area)| match area.backing {
            Backing::Stubs(_) => true,
            // The vDSO is there too, and runs on the program's own stack. The routine stores that
            // stack's pointer through r11 one instruction before it leaves it.
            Backing::Image => registers.rsp.max(registers.r11) >= APP_SPACE.end,
            _ => false,
        })
}
