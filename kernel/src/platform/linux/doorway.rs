//! The way into the monitor for a call, and the way out.
//!
//! Each compartment's generated stub opens every key, proves who it is and jumps here. On the way
//! out its generated doorway closes them again.

use core::arch::global_asm;
use core::mem::offset_of;
use core::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, compiler_fence};

use super::signals;
use crate::platform::{CallFrame, Exit};
use crate::{calls, compartment};

pub const STACK_BYTES: usize = 64 << 10;

#[repr(align(16))]
pub struct Stack(#[expect(dead_code, reason = "only the CPU reads it")] [u8; STACK_BYTES]);

pub static mut STACK: Stack = Stack([0; STACK_BYTES]);

/// Set while the monitor's own state may be in use, so that a signal leaves it alone.
pub static BUSY: AtomicBool = AtomicBool::new(true);

/// A call as it arrives, and then the registers to leave with.
#[repr(C)]
struct Passage {
    frame: CallFrame,
    words: [u64; 6],
    doorway: u64,
}

const PASSAGE_BYTES: usize = size_of::<Passage>().next_multiple_of(16);

global_asm!(
    include_str!("doorway.S"),
    stack = sym STACK,
    passage_offset = const STACK_BYTES - PASSAGE_BYTES,
    serve = sym serve,
    frame = const offset_of!(Passage, frame),
    rsp_offset = const offset_of!(Passage, frame.rsp),
    rip_offset = const offset_of!(Passage, frame.rip),
    words = const offset_of!(Passage, words),
    doorway = const offset_of!(Passage, doorway),
);

unsafe extern "C" {
    fn caisson_pass_out(passage: &Passage) -> !;
}

fn prepare(exit: Exit) -> Passage {
    match exit {
        Exit::App(context) => signals::resume(context, compartment(crate::plan().app.compartment)),
        Exit::Compartment { compartment, frame, words: [rax, rdi, rsi] } => {
            BUSY.store(false, Release);
            Passage { frame, words: [rax, rdi, rsi, 0, 0, 0], doorway: compartment.doorway }
        }
    }
}

extern "C" fn serve(passage: &mut Passage, caller: u64) {
    BUSY.store(true, Relaxed);
    compiler_fence(SeqCst);
    *passage = prepare(calls::serve(compartment(caller), &passage.frame, &passage.words));
}

pub fn leave(exit: Exit) -> ! {
    // SAFETY: the passage names a compartment's doorway, and a frame that is that compartment's.
    unsafe { caisson_pass_out(&prepare(exit)) }
}
