//! The application's registers at a trap, and the reasons for one.

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

use crate::numbered;

numbered! {
    /// Why the monitor stopped the application and entered the component that handles its traps.
    pub enum Trap {
        /// Its time slice is over.
        Tick,
        /// It ran `syscall`. `rax` holds the number, and `rip` points past the instruction.
        SystemCall,
        /// It touched an address, given as the trap's detail, that is not mapped for that use.
        Memory,
        /// A general-protection fault, such as a privileged instruction or a non-canonical address.
        Protection,
        InvalidInstruction,
        DivideError,
        FloatingPoint,
        Breakpoint,
        /// For the scheduler only: the compartment that this thread began in has been restarted, and
        /// may run again at the time given as the trap's detail.
        Orphaned,
        /// A process other than the first has run into a wall or a hardening check, which the monitor
        /// has reported. It has to end.
        Violation,
        /// A process other than the first has taken more memory than there is. It has to end.
        OutOfMemory,
    }
}

/// The integer registers, in the order of Linux's `struct sigcontext`.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Registers {
    pub r8: u64,
    pub r9: u64,
    pub r10: u64,
    pub r11: u64,
    pub r12: u64,
    pub r13: u64,
    pub r14: u64,
    pub r15: u64,
    pub rdi: u64,
    pub rsi: u64,
    pub rbp: u64,
    pub rbx: u64,
    pub rdx: u64,
    pub rax: u64,
    pub rcx: u64,
    pub rsp: u64,
    pub rip: u64,
    pub rflags: u64,
}

/// The bits of RFLAGS that an application may set: the arithmetic flags and the direction flag.
pub const USER_FLAGS: u64 = 0xcd5;

/// The end of the AVX-512 state in the standard XSAVE format.
pub const VECTOR_BYTES: usize = 2688;

/// The XSAVE components that an application owns: x87, SSE, AVX and AVX-512, but never PKRU.
pub const VECTOR_COMPONENTS: u64 = 0xe7;

/// Offsets in an XSAVE area (Intel SDM volume 1, sections 10.5.1 and 13.4.2).
pub mod xsave {
    pub const X87_CONTROL: usize = 0;
    pub const MXCSR: usize = 24;
    pub const HEADER: usize = 512;
    pub const HEADER_BYTES: usize = 64;
}

/// The control words that the System V ABI gives a new process.
pub const DEFAULT_X87_CONTROL: u16 = 0x37f;
pub const DEFAULT_MXCSR: u32 = 0x1f80;

/// Everything that the application can see of a thread but its TLS pointer.
#[derive(Clone, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Context {
    pub registers: Registers,
    /// The x87 and vector registers, in the standard XSAVE format.
    pub vector: [u8; VECTOR_BYTES],
}

impl Context {
    /// The state of a new process: all zero, with the default control words.
    pub fn initial() -> Self {
        let mut context = Self::new_zeroed();
        context.vector[xsave::X87_CONTROL..][..2]
            .copy_from_slice(&DEFAULT_X87_CONTROL.to_le_bytes());
        context.vector[xsave::MXCSR..][..4].copy_from_slice(&DEFAULT_MXCSR.to_le_bytes());
        context
    }
}
