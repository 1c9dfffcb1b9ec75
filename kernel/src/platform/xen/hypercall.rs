//! Calls to Xen (`xen.h`, `sched.h`, `hvm/hvm_op.h` and `hvm/params.h`).

use core::arch::asm;
use core::arch::x86_64::__cpuid;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use x86_64::instructions::hlt;

pub type Domain = u16;

/// `DOMID_SELF`.
pub const SELF: Domain = 0x7ff0;

#[derive(Clone, Copy)]
pub enum Family {
    Memory = 12,
    GrantTable = 20,
    Vcpu = 24,
    Scheduler = 29,
    EventChannel = 32,
    Hvm = 34,
}

#[derive(Clone, Copy)]
pub enum Shutdown {
    PowerOff = 0,
    Reboot = 1,
    Crash = 3,
}

#[derive(Clone, Copy)]
pub enum Parameter {
    CallbackInterrupt = 0,
    StoreFrame = 1,
    StorePort = 2,
    ConsoleFrame = 17,
    ConsolePort = 18,
}

const SCHEDOP_YIELD: u64 = 0;
const SCHEDOP_SHUTDOWN: u64 = 2;
const HVMOP_SET_PARAM: u64 = 0;
const HVMOP_GET_PARAM: u64 = 1;

/// `struct xen_hvm_param`.
#[repr(C)]
struct HvmParameter {
    domain: Domain,
    padding: u16,
    index: u32,
    value: u64,
}

/// The negative `errno` of a call that failed.
pub type Failure = i64;

static USES_VMMCALL: AtomicBool = AtomicBool::new(false);

/// Picks the instruction, which saves the executable page that Xen would otherwise fill with it.
pub fn init() {
    let vendor = __cpuid(0).ebx.to_le_bytes();
    USES_VMMCALL.store(matches!(&vendor, b"Auth" | b"Hygo"), Relaxed);
}

/// # Safety
/// Each argument is what the operation takes, and memory that it names is mapped and backed.
#[inline]
pub unsafe fn call(family: Family, [first, second, third]: [u64; 3]) -> Result<(), Failure> {
    let result: i64;
    macro_rules! with {
        ($instruction:literal) => {
            // SAFETY: the caller answers for the effect. Xen may change the arguments' registers.
            unsafe {
                asm!(
                    $instruction,
                    inout("rax") family as u64 => result,
                    inout("rdi") first => _,
                    inout("rsi") second => _,
                    inout("rdx") third => _,
                    out("r10") _,
                    out("r8") _,
                    options(nostack),
                )
            }
        };
    }
    if USES_VMMCALL.load(Relaxed) {
        with!("vmmcall");
    } else {
        with!("vmcall");
    }
    if result < 0 { Err(result) } else { Ok(()) }
}

/// An operation on one structure. Those of the grant table take a count, which others ignore.
///
/// # Safety
/// `T` is the operation's structure, and the caller answers for its effect on memory.
#[inline]
pub unsafe fn operate<T>(family: Family, operation: u64, structure: &mut T) -> Result<(), Failure> {
    // SAFETY: as the caller says. The structure has just been written, so it is backed.
    unsafe { call(family, [operation, core::ptr::from_mut(structure) as u64, 1]) }
}

/// Zero if the domain has no such thing.
pub fn parameter(which: Parameter) -> u64 {
    let mut parameter = HvmParameter { domain: SELF, padding: 0, index: which as u32, value: 0 };
    // SAFETY: this only fills in the value.
    unsafe { operate(Family::Hvm, HVMOP_GET_PARAM, &mut parameter) }.map_or(0, |()| parameter.value)
}

pub fn set_parameter(which: Parameter, value: u64) -> Result<(), Failure> {
    let mut parameter = HvmParameter { domain: SELF, padding: 0, index: which as u32, value };
    // SAFETY: no parameter makes Xen write the domain's memory.
    unsafe { operate(Family::Hvm, HVMOP_SET_PARAM, &mut parameter) }
}

pub fn yield_cpu() {
    // SAFETY: it takes no argument. It cannot fail.
    let _ = unsafe { call(Family::Scheduler, [SCHEDOP_YIELD, 0, 0]) };
}

pub fn shut_down(reason: Shutdown) -> ! {
    // SAFETY: `struct sched_shutdown` is the reason alone.
    let _ = unsafe { operate(Family::Scheduler, SCHEDOP_SHUTDOWN, &mut (reason as u32)) };
    loop {
        hlt();
    }
}
