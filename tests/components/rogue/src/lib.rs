//! Plays a hijacked compartment: it tries each guard, as `tests/image/containment` directs.
//!
//! The attempts break Rust's rules on purpose. Each runs in an image of its own, which ends with it.

#![no_std]

mod blame;
mod control;
mod host;
mod machine;
mod values;

use abi::plan::{Compartment, Edge, Plan};
pub use control::return_again;
use gates::{Cross, Fault, gate};
pub use values::{CLAIMED_BYTES, level, look_at_registers, overfill};

/// What the rogue is told. All of it could be worked out from the image, which is public.
#[derive(Clone, Copy, Cross)]
pub struct Aim {
    pub target: u64,
    /// A function of the application's that gives its secret away.
    pub private: u64,
    /// Each attempt says what it takes these for.
    pub given: [u64; 2],
}

macro_rules! attempts {
    ($($name:ident => $function:expr,)*) => {
        #[derive(Clone, Copy, PartialEq, Cross)]
        pub enum Attempt { $($name,)* }

        impl Attempt {
            pub fn named(name: &str) -> Option<Self> {
                match name { $(stringify!($name) => Some(Self::$name),)* _ => None }
            }

            fn function(self) -> fn(Aim) {
                match self { $(Self::$name => $function,)* }
            }
        }
    };
}

/// For an attempt that has a gate of its own, or that lies in the result.
fn elsewhere(_: Aim) {}

attempts! {
    Read => machine::read,
    Write => machine::write,
    Peek => machine::peek,
    Poke => machine::poke,
    WriteCode => machine::write_code,
    RunData => machine::run_data,
    Privileged => machine::privileged,
    Port => machine::port,
    Dma => machine::dma,
    MonitorRead => machine::monitor_read,
    MonitorWrite => machine::monitor_write,
    Discard => machine::discard,
    Map => machine::map,
    ReadArguments => machine::read_arguments,
    Impersonate => machine::impersonate,
    Call => control::call,
    Jump => control::jump,
    OverwriteReturn => control::overwrite_return,
    ReturnOnForgedStack => control::return_on_forged_stack,
    ReturnTwice => control::return_once,
    ReturnPastCaller => control::return_once,
    ReturnFromOuterCall => control::return_from_outer_call,
    ReturnAfterRestart => control::return_after_restart,
    CallOnStack => control::call_on_stack,
    CallWithFsBase => |aim| control::call_after(control::set_fs_base, aim),
    CallWithDirection => |aim| control::call_after(control::set_direction, aim),
    CallWithRounding => |aim| control::call_after(control::set_rounding, aim),
    LeaveFsBase => control::set_fs_base,
    LeaveDirection => control::set_direction,
    LeaveRounding => control::set_rounding,
    Step => blame::step,
    WipeMark => blame::wipe_mark,
    InventFrame => blame::invent_frame,
    ReadCalleesRegisters => values::read_callees_registers,
    ReadCallersRegisters => elsewhere,
    ChangeArgument => values::change_argument,
    SendLength => values::send_length,
    SendDiscriminant => values::send_discriminant,
    SendText => values::send_text,
    SendHandle => values::send_handle,
    ReturnLength => elsewhere,
    ReturnDiscriminant => elsewhere,
    ReturnHandle => elsewhere,
    HostWrite => host::write,
    HostProcessId => host::process_id,
    HostMakeRing => host::make_ring,
    HostEnterRing => host::enter_ring,
    HostRingWrite => |aim| host::write_by_ring(aim, host::RING_WRITE),
    HostRingWriteVector => |aim| host::write_by_ring(aim, host::RING_WRITE_VECTOR),
    HostSignalReturn => host::signal_return,
    HostSignalEntry => host::signal_entry,
}

/// Makes the attempt and, if it is still running, answers with the target.
#[gate]
pub fn attempt(attempt: Attempt, aim: Aim) -> Result<u64, Fault> {
    attempt.function()(aim);
    Ok(aim.target)
}

fn plan() -> &'static Plan {
    monitor::plan().expect("this is an image")
}

fn compartment(name: &str) -> &'static Compartment {
    plan().compartments.iter().find(|it| it.name.as_str() == name).expect("the profile has it")
}

pub fn edge(caller: &str, callee: &str) -> &'static Edge {
    let ends = [caller, callee].map(|name| compartment(name).index);
    plan().edges.iter().find(|edge| [edge.caller, edge.callee] == ends).expect("the plan has it")
}

fn load(address: u64) -> u64 {
    // SAFETY: none is claimed. Whether a guard forbids the access is what is being tested.
    unsafe { (address as *const u64).read_volatile() }
}

fn store(address: u64, value: u64) {
    // SAFETY: as in `load`.
    unsafe { (address as *mut u64).write_volatile(value) }
}
