//! What a switched-stack trampoline leaves on its caller's stack.

/// The record of one call that is under way. The caller's word in its table of tops points here
/// until the call returns, so a call back into the caller starts further down.
#[repr(C)]
pub struct GateFrame {
    /// The [`crate::plan::Crossing`] that is being made.
    pub tag: u64,
    pub previous_top: u64,
    pub fs_base: u64,
    pub mxcsr: u32,
    pub x87_control: u16,
    /// The callee's count in [`crate::public::Public::callbacks`] as the call began, if it has one.
    pub callbacks: u16,
    /// [`crate::public::Public::watch_ns`] as the call began, if the callee has a timeout.
    pub started_ns: u64,
    /// `r15`, `r14`, `r13`, `r12` and `rbx`.
    pub saved: [u64; 5],
    pub rbp: u64,
    pub return_address: u64,
}

/// The second result register of a call whose callee crashed: `Fault::Crashed`, as gates encode it.
pub const CRASHED_REPLY: u64 = 1 << 56;

/// The last registers that a nested monitor's exit gate loads, from a compartment's own gate state.
#[repr(C)]
pub struct Departure {
    pub rax: u64,
    pub rcx: u64,
    pub rdx: u64,
    pub rip: u64,
    pub cs: u64,
    pub rflags: u64,
    pub rsp: u64,
    pub ss: u64,
}
