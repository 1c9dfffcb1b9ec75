//! What every isolation backend is given, and what it must produce.
//!
//! A backend is a file of assembler macros and a function that invokes one of them for each
//! [`Crossing`]. The macros are the code that runs; the generator only fills in their parameters.

pub mod debugging;
pub mod symbol;

use std::fmt::{Display, Write};
use std::mem::offset_of;

use abi::frame::{CRASHED_REPLY, GateFrame};
use abi::public::{HAS_AVX, HAS_AVX512, Public};
pub use profile::Isolation;

/// One end of an edge.
#[derive(Clone, Copy, Debug)]
pub struct Side<'a> {
    pub name: &'a str,
    pub index: usize,
    pub pkru: u32,
    pub stacks: Stacks,
    /// Its code uses thread-local storage, as C does.
    pub needs_tls: bool,
    /// It, or a caller that trusts it, expects a call to leave the FS base as it was.
    pub holds_tls: bool,
    /// It, or code that trusts it, depends on the floating-point control words.
    pub floats: bool,
    /// A call to it may find it paused after a crash, or be timed.
    pub restartable: bool,
    pub timed: bool,
    /// Some edge calls back into it.
    pub called_back: bool,
}

/// The stacks that a compartment runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stacks {
    pub index: usize,
    /// Thread 0's FS base, and the distance to the next thread's.
    pub first_thread_pointer: u64,
    pub stride: u64,
}

/// One gate, as one compartment calls it.
#[derive(Clone, Copy, Debug)]
pub struct Crossing<'a> {
    pub caller: Side<'a>,
    pub callee: Side<'a>,
    pub mechanism: Isolation,
    pub edge: usize,
    /// The caller may make this call while the callee waits on the caller.
    pub calls_back: bool,
    /// `COMPONENT.GATE`.
    pub gate: &'a str,
    /// It leads to the gate's entry that checks no preconditions.
    pub skips_preconditions: bool,
    /// Not zero, and different for each crossing in an image.
    pub tag: u32,
    pub counted: bool,
    /// It leads to the entry by way of [`symbol::logged_entry`].
    pub logged: bool,
    pub keep_registers: bool,
    /// The caller is in ring 3, and the callee in ring 0.
    pub from_ring_3: bool,
}

impl Crossing<'_> {
    /// Whether the callee's FS base has to be loaded, given that the caller is trusted.
    fn sets_tls(&self) -> bool {
        self.callee.needs_tls
            && !(self.caller.needs_tls && self.caller.stacks == self.callee.stacks)
    }

    /// The symbol of the callee's code that it leads to.
    pub fn entry(&self) -> String {
        let entry = if self.skips_preconditions { symbol::trusting_entry } else { symbol::entry };
        entry(self.gate)
    }

    /// An invocation of `template` with the parameters that every trampoline has.
    pub fn invoke(&self, template: &str) -> Invocation {
        let shim = self.logged.then(|| symbol::logged_entry(self.caller.name, self.gate));
        let invocation = Invocation::of(template)
            .with("name", symbol::trampoline(self.caller.name, self.gate))
            .with("entry", shim.unwrap_or_else(|| self.entry()))
            .with("edge", symbol::edge(self.edge))
            .with("callee_tops", symbol::tops(self.callee.stacks.index))
            .hex("callee_tls", self.callee.stacks.first_thread_pointer)
            .hex("callee_stride", self.callee.stacks.stride);
        if self.counted {
            invocation.with("counter", symbol::counter(self.tag))
        } else {
            invocation
        }
    }

    /// Like [`Self::invoke`], for a template in which the two sides trust each other's registers.
    pub fn invoke_trusting(&self, template: &str) -> Invocation {
        self.invoke(template)
            .flag("switch_stack", self.caller.stacks != self.callee.stacks)
            .flag("set_tls", self.sets_tls())
            .flag("restore_tls", self.sets_tls() && self.caller.holds_tls)
    }
}

pub trait Backend {
    /// The assembler macros that its trampolines use, beyond those of [`prelude`].
    fn macros(&self) -> &'static str;

    fn trampoline(&self, crossing: &Crossing) -> Invocation;
}

/// One use of an assembler macro.
pub struct Invocation(String);

impl Invocation {
    pub fn of(template: &str) -> Self {
        Self(template.to_owned())
    }

    pub fn with(mut self, parameter: &str, value: impl Display) -> Self {
        let separator = if self.0.contains('=') { "," } else { "" };
        write!(self.0, "{separator} {parameter}={value}").expect("a string grows");
        self
    }

    pub fn hex(self, parameter: &str, value: impl Into<u64>) -> Self {
        self.with(parameter, format_args!("{:#x}", value.into()))
    }

    pub fn flag(self, parameter: &str, value: bool) -> Self {
        self.with(parameter, u8::from(value))
    }
}

impl Display for Invocation {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&self.0)
    }
}

/// The constants and macros that every backend may use.
pub fn prelude() -> String {
    let constants = [
        ("PUBLIC_THREAD", offset_of!(Public, thread) as u64),
        ("PUBLIC_VECTOR_FEATURES", offset_of!(Public, vector_features) as u64),
        ("PUBLIC_WATCH", offset_of!(Public, watch_ns) as u64),
        ("PUBLIC_PAUSED", offset_of!(Public, paused) as u64),
        ("FRAME_TAG", offset_of!(GateFrame, tag) as u64),
        ("FRAME_PREVIOUS_TOP", offset_of!(GateFrame, previous_top) as u64),
        ("FRAME_FS_BASE", offset_of!(GateFrame, fs_base) as u64),
        ("FRAME_MXCSR", offset_of!(GateFrame, mxcsr) as u64),
        ("FRAME_X87_CONTROL", offset_of!(GateFrame, x87_control) as u64),
        ("FRAME_CALLBACKS", offset_of!(GateFrame, callbacks) as u64),
        ("PUBLIC_CALLBACKS", offset_of!(Public, callbacks) as u64),
        ("MONITOR_CALLBACK", abi::call::Call::Callback as u64),
        ("FRAME_STARTED", offset_of!(GateFrame, started_ns) as u64),
        ("FRAME_SAVED", offset_of!(GateFrame, saved) as u64),
        ("FRAME_BYTES", size_of::<GateFrame>() as u64),
        ("CRASHED_REPLY", CRASHED_REPLY),
        ("HAS_AVX", HAS_AVX),
        ("HAS_AVX512", HAS_AVX512),
        ("DEFAULT_MXCSR", abi::context::DEFAULT_MXCSR.into()),
        ("DEFAULT_X87_CONTROL", abi::context::DEFAULT_X87_CONTROL.into()),
    ];
    let constants: String =
        constants.iter().map(|(name, value)| format!(".set {name}, {value:#x}\n")).collect();
    constants + concat!("\n", include_str!("unwinding.S"), "\n", include_str!("prelude.S"))
}
