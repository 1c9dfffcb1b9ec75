//! Starts the linked program as Linux would (System V AMD64 ABI, section 3.4.1).

use alloc::rc::Rc;
use alloc::vec;
use alloc::vec::Vec;

use abi::layout::PAGE_BYTES;
use abi::plan::{App, NONE};
use gates::Sink;
use linux_raw_sys::general::{O_RDONLY, O_WRONLY};
use linux_raw_sys::{auxvec, elf};
use monitor::Setting;
use monitor::app::{Context, Protection, Space};
use zerocopy::IntoBytes;

use crate::errno::{EIO, Result};
use crate::file::{ConsoleInput, ConsoleOutput};
use crate::layouts::ProgramHeader;
use crate::memory::{ANONYMOUS, AddressSpace, Pointer, READ_WRITE};
use crate::process::Process;
use crate::thread::{NAME_BYTES, Thread};
use crate::watch::Watchers;
use crate::{calls, clock, housekeeper};

/// Starts the application's first thread, and stays behind as the housekeeper.
pub fn start() -> ! {
    let app = &monitor::plan().expect("an image has a plan").app;
    let process = Process::new(AddressSpace::new(Space::INITIAL, app.main_stack_bytes));
    let input = Rc::new(Watchers::default());
    calls::set_tracing(monitor::setting(Setting::Trace, 0, &mut []).is_ok());
    if app.entry != NONE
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
    process.install(ConsoleInput(input.clone()), O_RDONLY)?;
    process.install(ConsoleOutput::new(console::Stream::Output), O_WRONLY)?;
    process.install(ConsoleOutput::new(console::Stream::Error), O_WRONLY)?;

    let memory = process.memory().ok_or(EIO)?;
    let mut memory = memory.borrow_mut();
    for (span, protection) in [
        (app.code, Protection::READ | Protection::EXECUTE),
        (app.constants, Protection::READ),
        (app.statics, READ_WRITE),
    ] {
        // SAFETY: the plan gives these to the application, and the monitor maps them at boot.
        unsafe { memory.add_image(span.range(), protection) };
    }
    let stack = memory.main_stack();
    memory.map(stack.clone(), ANONYMOUS, true)?;

    let mut program = Program {
        arguments: settings(Setting::Argument),
        environment: settings(Setting::Environment),
        entry: app.entry,
        // With no `PT_PHDR` beside it, a C library takes the header's address as absolute.
        tls: ProgramHeader {
            kind: elf::PT_TLS,
            flags: elf::PF_R,
            address: app.tls_image.start,
            file_bytes: app.tls_image.bytes(),
            memory_bytes: app.tls_bytes,
            align: app.tls_align.max(1),
            ..ProgramHeader::default()
        },
        random: [0; 16],
    };
    if program.arguments.is_empty() {
        program.arguments.push(b"app\0".to_vec());
    }
    random::fill(&mut Sink::new(&mut program.random)).map_err(|_| EIO)?;

    let mut context = Context::initial();
    context.registers.rip = app.entry;
    context.registers.rsp = program.write_stack(&mut memory, stack.end)?;
    Thread::spawn(process, &context)?.name.set(thread_name(&program.arguments[0]));
    Ok(())
}

/// Every value of a setting, each with a NUL after it.
fn settings(setting: Setting) -> Vec<Vec<u8>> {
    let value = |index| {
        let mut value = vec![0; monitor::setting(setting, index, &mut []).ok()? + 1];
        monitor::setting(setting, index, value.split_last_mut()?.1).ok()?;
        Some(value)
    };
    (0..).map_while(value).collect()
}

fn thread_name(path: &[u8]) -> [u8; NAME_BYTES] {
    let base = path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    let mut name = [0; NAME_BYTES];
    name[..NAME_BYTES - 1].iter_mut().zip(base).for_each(|(to, from)| *to = *from);
    name
}

/// What a program is told at its start. Strings end in NUL.
struct Program {
    arguments: Vec<Vec<u8>>,
    environment: Vec<Vec<u8>>,
    entry: u64,
    tls: ProgramHeader,
    random: [u8; 16],
}

impl Program {
    /// Writes it all below `top`, and returns the stack pointer.
    fn write_stack(&self, memory: &mut AddressSpace, mut top: u64) -> Result<u64> {
        let mut push = |bytes: &[u8]| {
            top = top.saturating_sub(bytes.len() as u64) & !15;
            memory.write_bytes(Pointer::new(top), bytes).map(|()| top)
        };
        // The strings are adjacent and in order, which programs that set their title rely on.
        let mut next = push(&[self.arguments.concat(), self.environment.concat()].concat())?;
        let mut words = vec![self.arguments.len() as u64];
        for strings in [&self.arguments, &self.environment] {
            for string in strings {
                words.push(next);
                next += string.len() as u64;
            }
            words.push(0);
        }
        let auxiliary = [
            (auxvec::AT_PHDR, push(self.tls.as_bytes())?),
            (auxvec::AT_PHENT, size_of::<ProgramHeader>() as u64),
            (auxvec::AT_PHNUM, 1),
            (auxvec::AT_PAGESZ, PAGE_BYTES),
            (auxvec::AT_ENTRY, self.entry),
            (auxvec::AT_UID, 0),
            (auxvec::AT_EUID, 0),
            (auxvec::AT_GID, 0),
            (auxvec::AT_EGID, 0),
            (auxvec::AT_SECURE, 0),
            (auxvec::AT_CLKTCK, calls::TICKS_PER_SECOND),
            (auxvec::AT_RANDOM, push(&self.random)?),
            (auxvec::AT_EXECFN, push(&self.arguments[0])?),
            (auxvec::AT_NULL, 0),
        ];
        words.extend(auxiliary.into_iter().flat_map(|(key, value)| [key.into(), value]));
        push(words.as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::errno::EFAULT;
    use crate::memory::testing::space_with;

    #[test]
    fn the_stack_holds_arguments_environment_and_auxiliary_vector() {
        let program = Program {
            arguments: vec![b"/bin/name\0".to_vec(), b"\0".to_vec()],
            environment: vec![b"A=b\0".to_vec()],
            entry: 1,
            tls: ProgramHeader { memory_bytes: 24, ..ProgramHeader::default() },
            random: [0; 16],
        };
        let (mut memory, base) = space_with(&[0; 1024]);
        assert_eq!(program.write_stack(&mut memory, base.address() + 64), Err(EFAULT));
        let stack_pointer = program.write_stack(&mut memory, base.address() + 1024).unwrap();
        let words: [u64; 8] = memory.read(Pointer::new(stack_pointer)).unwrap();
        let string = |index: usize| memory.string(Pointer::new(words[index]), 64).unwrap();
        assert_eq!((stack_pointer % 16, words[0], words[3], words[5]), (0, 2, 0, 0));
        assert_eq!([string(1), string(2), string(4)], [&b"/bin/name"[..], b"", b"A=b"]);
        assert_eq!(words[6], auxvec::AT_PHDR.into());
        assert_eq!(memory.read(Pointer::new(words[7])), Ok(program.tls));
        assert!(thread_name(&program.arguments[0]).starts_with(b"name\0"));
    }
}
