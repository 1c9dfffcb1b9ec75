//! Faults, ticks and trapped system calls, which Linux delivers as signals.
//!
//! `rt_sigreturn` is also how the application is resumed: it loads every register and PKRU at once,
//! from a frame that only the monitor can write.

use core::arch::global_asm;
use core::arch::x86_64::__cpuid_count;
use core::mem::offset_of;
use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Relaxed, Release};

use abi::context::{Context, Registers, VECTOR_BYTES, VECTOR_COMPONENTS, xsave};
use abi::layout::APP_SPACE;
use abi::plan::{Compartment, Plan};
use linux_raw_sys::general::{
    __NR_getpid, __NR_kill, __NR_rt_sigaction, __NR_rt_sigprocmask, __NR_rt_sigreturn,
    __NR_setitimer, __NR_sigaltstack, BUS_ADRALN, FPE_INTDIV, ITIMER_PROF, SA_ONSTACK, SA_RESTART,
    SA_RESTORER, SA_SIGINFO, SEGV_PKUERR, SIG_SETMASK, SIGBUS, SIGCHLD, SIGFPE, SIGILL, SIGPIPE,
    SIGPROF, SIGSEGV, SIGSYS, SIGTRAP, SIGXFSZ, SS_AUTODISARM,
};
use linux_raw_sys::ptrace::AUDIT_ARCH_X86_64;
use spin::Mutex;
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::doorway::BUSY;
use super::usage::{self, Debt};
use super::{Linux, affinity, host, io};
use crate::context::FIXED_FLAGS;
use crate::platform::{Exit, Platform, TICK_NS};
use crate::traps::{self, Access, Event};
use crate::{clock, compartment, faults, plan, report, spaces, threads};

const STACK_BYTES: usize = 128 << 10;

/// Room for the largest XSAVE area, which has AMX's tiles.
const MAX_XSAVE_BYTES: usize = 12 << 10;

/// Where Linux describes an XSAVE area to itself: a magic number, then the size (`struct _fpx_sw_bytes`).
const SOFTWARE_BYTES: Range<usize> = 464..512;
const MAGIC2_BYTES: usize = 4;
const PKRU_COMPONENT: u32 = 9;
/// The byte and the bit of the XSAVE header that say that the area holds a PKRU.
const PKRU_PRESENT: (usize, u8) = (xsave::HEADER + 1, 1 << (PKRU_COMPONENT - 8));

const PAGE_FAULT_VECTOR: u64 = 14;
const PAGE_FAULT_WRITE: u64 = 1 << 1;
const PAGE_FAULT_FETCH: u64 = 1 << 4;
const ALIGNMENT_CHECK_FLAG: u64 = 1 << 18;

/// When the host's events were last collected for a tick.
static LAST_TICK_NS: AtomicU64 = AtomicU64::new(0);

/// `struct ucontext`, from Linux's `arch/x86/include/uapi/asm/sigcontext.h`.
#[derive(Clone, Copy, FromBytes)]
#[repr(C)]
struct UserContext {
    _flags_link_and_stack: [u64; 5],
    registers: Registers,
    _segments: u64,
    error_code: u64,
    vector: u64,
    _old_mask: u64,
    fault_address: u64,
    xsave_area: u64,
    _reserved_and_mask: [u64; 9],
}

/// `struct rt_sigframe`, up to the fields of its `siginfo` that matter here.
#[repr(C)]
struct Frame {
    _restorer: u64,
    context: UserContext,
    number: u32,
    _errno: u32,
    code: i32,
    _address: u64,
    _system_call: u32,
    architecture: u32,
}

/// A copy of the first frame, which later holds the registers to resume with.
#[derive(FromBytes)]
#[repr(C, align(64))]
struct Template {
    xsave_area: [u8; MAX_XSAVE_BYTES],
    _restorer: u64,
    context: UserContext,
    /// Where the components that an application owns end, and where PKRU is if the CPU has it.
    vector_bytes: usize,
    pkru_offset: usize,
}

static mut STACK: [u8; STACK_BYTES] = [0; STACK_BYTES];
static FRAME_ADDRESS: AtomicU64 = AtomicU64::new(0);
// SAFETY: the template is `FromBytes`, so zero is valid.
static TEMPLATE: Mutex<Template> = Mutex::new(unsafe { core::mem::zeroed() });

global_asm!(
    include_str!("signals.S"),
    keys = const offset_of!(Plan, keys),
    frame_address = sym FRAME_ADDRESS,
    signal_number = const offset_of!(Frame, number),
    flags = const FIXED_FLAGS,
    handle = sym handle,
    password = sym host::PASSWORD,
    rt_sigreturn = const __NR_rt_sigreturn,
);

unsafe extern "C" {
    fn caisson_signal_entry();
    fn caisson_signal_return(context: *const UserContext) -> !;
}

pub const fn mask(signal: u32) -> u64 {
    1 << (signal - 1)
}

pub fn start() {
    let entry = caisson_signal_entry as *const () as u64;
    // With SS_AUTODISARM a frame goes to the top of the stack wherever a compartment has pointed rsp.
    let stack = [&raw mut STACK as u64, SS_AUTODISARM.into(), STACK_BYTES as u64];
    // The handler never returns, so the restorer that Linux insists on is never used.
    let action =
        [entry, u64::from(SA_SIGINFO | SA_ONSTACK | SA_RESTART | SA_RESTORER), entry, u64::MAX];
    let blocked = io::STOP_SIGNALS | mask(SIGPIPE) | mask(SIGXFSZ);
    // So that the host reaps the processes of spaces that have ended.
    let ignore = [1u64, 0, 0, 0];
    // SAFETY: each call reads one of the structures above, laid out as Linux defines it.
    unsafe {
        host::require("sigaltstack", host::call(__NR_sigaltstack, [stack.as_ptr() as u64]));
        for signal in [SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS, SIGPROF] {
            host::require(
                "sigaction",
                host::call(__NR_rt_sigaction, [signal.into(), action.as_ptr() as u64, 0, 8]),
            );
        }
        host::require(
            "sigaction",
            host::call(__NR_rt_sigaction, [SIGCHLD.into(), ignore.as_ptr() as u64, 0, 8]),
        );
        replace_mask(blocked);
        let process = host::require("getpid", host::call(__NR_getpid, []));
        host::require("kill", host::call(__NR_kill, [process, SIGPROF.into()]));
    }
    host::require("setitimer", start_ticks());
}

/// The timer counts this process's CPU time, so an idle one takes no ticks.
pub fn start_ticks() -> Result<u64, u32> {
    let timer = [0, TICK_NS / 1000, 0, TICK_NS / 1000];
    // SAFETY: the call reads an `itimerval`.
    unsafe { host::call(__NR_setitimer, [ITIMER_PROF.into(), timer.as_ptr() as u64]) }
}

/// Blocks exactly these signals, and returns those that were blocked.
pub fn replace_mask(blocked: u64) -> u64 {
    let mut old = 0u64;
    let arguments = [SIG_SETMASK.into(), &raw const blocked as u64, &raw mut old as u64, 8];
    // SAFETY: the call reads one set and writes another. With valid ones it cannot fail.
    let _ = unsafe { host::call(__NR_rt_sigprocmask, arguments) };
    old
}

/// Processes that each end before their first tick must not keep the host's events out.
pub fn make_up_for_tick() {
    let now_ns = clock::now_ns();
    if now_ns.saturating_sub(LAST_TICK_NS.load(Relaxed)) > 2 * TICK_NS {
        LAST_TICK_NS.store(now_ns, Relaxed);
        Linux::public().slice_over.store(1, Relaxed);
        io::wait(Some(0));
    }
}

impl Frame {
    fn xsave_area(&self) -> &[u8] {
        let area = self.context.xsave_area as *const u8;
        // SAFETY: Linux wrote the area on the signal stack, with its size in its software bytes.
        unsafe {
            core::slice::from_raw_parts(
                area,
                area.add(SOFTWARE_BYTES.start + 4).cast::<u32>().read() as usize,
            )
        }
    }

    /// The keys that the interrupted code had. Linux 6.12 and later always record them.
    fn pkru(&self) -> u64 {
        if plan().keys == 0 {
            return 0;
        }
        let bytes = &self.xsave_area()[TEMPLATE.lock().pkru_offset..];
        u32::read_from_prefix(bytes).map_or(0, |(pkru, _)| pkru.into())
    }

    fn event(&self, signal: u32) -> Event {
        match signal {
            SIGSEGV | SIGBUS if self.context.vector == PAGE_FAULT_VECTOR => {
                let access = match self.context.error_code {
                    code if code & PAGE_FAULT_FETCH != 0 => Access::Execute,
                    code if code & PAGE_FAULT_WRITE != 0 => Access::Write,
                    _ => Access::Read,
                };
                Event::Memory {
                    address: self.context.fault_address,
                    access,
                    key: self.code == SEGV_PKUERR as i32,
                }
            }
            SIGSYS if self.architecture == AUDIT_ARCH_X86_64 => Event::SystemCall,
            SIGILL => Event::InvalidInstruction,
            SIGFPE if self.code == FPE_INTDIV as i32 => Event::DivideError,
            SIGFPE => Event::FloatingPoint,
            SIGTRAP => Event::Breakpoint,
            _ => Event::Protection,
        }
    }

    fn dismiss(&self) -> ! {
        if plan().keys != 0 {
            // Before 6.12.5, Linux can record PKRU and yet mark it unused, which would open every key.
            // SAFETY: the header is part of the area that Linux wrote.
            unsafe { *(self.context.xsave_area as *mut u8).add(PKRU_PRESENT.0) |= PKRU_PRESENT.1 };
        }
        // SAFETY: this is the frame that Linux wrote.
        unsafe { caisson_signal_return(&self.context) }
    }
}

/// For a new process. Linux maps the neighbours of a shared page that is read, and not of one that is
/// written, so this spares it a fault for each page of its first signal's frames.
pub fn map_stack() {
    const USED_BYTES: usize = 16 << 10;
    for depth in [1, USED_BYTES] {
        // SAFETY: the byte is within the stack, and its value is not used.
        unsafe { (&raw const STACK).cast::<u8>().add(STACK_BYTES - depth).read_volatile() };
    }
}

fn keep_template(frame: &Frame) {
    let (area, mut template) = (frame.xsave_area(), TEMPLATE.lock());
    if area.len() > MAX_XSAVE_BYTES {
        report::refuse(format_args!(
            "this CPU saves {} bytes of registers, more than is provided for",
            area.len()
        ));
    }
    template.xsave_area[..area.len()].copy_from_slice(area);
    template.context = frame.context;
    template.pkru_offset = __cpuid_count(0xd, PKRU_COMPONENT).ebx as usize;
    let end =
        if template.pkru_offset == 0 { area.len() - MAGIC2_BYTES } else { template.pkru_offset };
    template.vector_bytes = end.min(VECTOR_BYTES).min(area.len() - MAGIC2_BYTES);
    FRAME_ADDRESS.store(&raw const *frame as u64, Relaxed);
}

/// Collects the host's events, and says what stops the interrupted code, if anything does.
fn tick(frame: &Frame) -> Option<Event> {
    let (Registers { rip, rsp, .. }, debt) = (frame.context.registers, usage::check());
    if debt != Debt::Tolerated {
        // Linux does not say whose pages they are. A compartment that is at work and can be restarted
        // gets the chance to give them back, and so does a process that the run can do without.
        let restartable = |it: &Compartment| it.restartable() && it.code.contains(rip);
        let expendable = threads::is_expendable();
        if faults::running(frame.pkru(), rip).is_some_and(restartable) && debt == Debt::Due
            || expendable && traps::in_app(frame.pkru(), rip)
        {
            return Some(Event::OutOfMemory { address: rsp });
        }
        if debt == Debt::Due || spaces::current() == spaces::INITIAL {
            let event = Event::OutOfMemory { address: APP_SPACE.start };
            faults::halt(Some(compartment(plan().app.compartment)), event, rip);
        }
    }
    LAST_TICK_NS.store(clock::now_ns(), Relaxed);
    affinity::unpin();
    io::wait(Some(0));
    traps::tick(frame.pkru(), frame.context.registers.rip)
}

extern "C" fn handle(frame: &mut Frame, signal: u32) -> ! {
    if FRAME_ADDRESS.load(Relaxed) == 0 {
        keep_template(frame);
        frame.dismiss();
    }
    let busy = BUSY.load(Relaxed);
    let event = match signal {
        SIGPROF if busy => {
            traps::count_tick();
            frame.dismiss()
        }
        SIGPROF => tick(frame).unwrap_or_else(|| frame.dismiss()),
        // A compartment may set this flag and then call one whose unaligned accesses are innocent.
        SIGBUS if frame.code == BUS_ADRALN as i32 => {
            frame.context.registers.rflags &= !ALIGNMENT_CHECK_FLAG;
            frame.dismiss()
        }
        _ => frame.event(signal),
    };
    if busy {
        traps::in_monitor(event, frame.context.registers.rip);
    }
    if crate::windows::resolve(event, frame.pkru(), frame.context.registers.rip) {
        frame.dismiss();
    }
    let save_vector = |vector: &mut [u8; VECTOR_BYTES]| {
        let bytes = TEMPLATE.lock().vector_bytes;
        vector[..bytes].copy_from_slice(&frame.xsave_area()[..bytes]);
        vector[SOFTWARE_BYTES].zero();
        vector[xsave::HEADER..][..8].copy_from_slice(
            (u64::from(frame.xsave_area()[xsave::HEADER]) & VECTOR_COMPONENTS).as_bytes(),
        );
    };
    match traps::raise(event, frame.pkru(), &frame.context.registers, save_vector) {
        Exit::App(context) => resume(context, compartment(plan().app.compartment)),
        Exit::Compartment { compartment, frame, words: [rax, rdi, rsi] } => {
            let crate::platform::CallFrame { rbx, rbp, r12, r13, r14, r15, rsp, rip } = frame;
            let mut context = Context::initial();
            context.registers = Registers {
                rax,
                rdi,
                rsi,
                rbx,
                rbp,
                r12,
                r13,
                r14,
                r15,
                rsp,
                rip,
                rflags: FIXED_FLAGS,
                ..Registers::default()
            };
            resume(&context, compartment)
        }
    }
}

/// Loads `context` under `compartment`'s keys.
pub fn resume(context: &Context, compartment: &Compartment) -> ! {
    let loaded = {
        let template = &mut *TEMPLATE.lock();
        let area = &mut template.xsave_area;
        for part in [0..SOFTWARE_BYTES.start, SOFTWARE_BYTES.end..template.vector_bytes] {
            area[part.clone()].copy_from_slice(&context.vector[part]);
        }
        if plan().keys != 0 {
            area[PKRU_PRESENT.0] |= PKRU_PRESENT.1;
            area[template.pkru_offset..][..4].copy_from_slice((compartment.pkru as u32).as_bytes());
        }
        template.context.registers = context.registers;
        template.context.xsave_area = area.as_ptr() as u64;
        &raw const template.context
    };
    BUSY.store(false, Release);
    // SAFETY: the frame is one that Linux wrote, with registers that are safe to load. A tick from
    // here on finds the monitor's own code running, and so leaves the template alone.
    unsafe { caisson_signal_return(loaded) }
}
