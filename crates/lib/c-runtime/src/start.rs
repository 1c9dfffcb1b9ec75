//! Stands in for musl's start-up code: readies a thread's block for each call, and runs constructors.

use core::arch::{asm, global_asm};
use core::mem::offset_of;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use abi::layout::{PAGE_BYTES, THREAD_BLOCK_BYTES};
use gates::wire::ThreadState;

/// `PTHREAD_KEYS_MAX`.
const KEY_COUNT: usize = 128;

/// musl 1.2.3's `struct pthread`, in src/internal/pthread_impl.h.
#[repr(C)]
struct Thread {
    own: *mut Self,
    _modules: usize,
    previous: *mut Self,
    next: *mut Self,
    _entry_and_canary: [usize; 2],
    id: i32,
    _errno_to_cancellation: [u8; 76],
    specific_data: usize,
    held_mutexes: usize,
    _others: [usize; 3],
    locale: usize,
    _rest: [usize; 3],
}

const _: () = assert!(size_of::<Thread>() as u64 <= THREAD_BLOCK_BYTES);
const _: () =
    assert!(offset_of!(Thread, specific_data) == 128 && offset_of!(Thread, locale) == 168);

/// musl 1.2.3's `struct __libc`, in src/internal/libc.h.
#[repr(C)]
struct Library {
    _threading: usize,
    auxiliary_vector: *const usize,
    _thread_local_storage: [usize; 4],
    page_bytes: u64,
    locale: [usize; 6],
}

type Constructor = unsafe extern "C" fn();

unsafe extern "C" {
    static mut __libc: Library;
    static caisson_constructors_first: [Constructor; 0];
    static caisson_constructors_last: [Constructor; 0];
}

// constructors.ld puts the constructors between these.
global_asm!(
    ".irp mark, first, last",
    ".pushsection .caisson_constructors.\\mark, \"aw\", @progbits",
    ".balign 8",
    ".globl caisson_constructors_\\mark",
    ".hidden caisson_constructors_\\mark",
    "caisson_constructors_\\mark:",
    ".popsection",
    ".endr",
);

static mut SPECIFIC_DATA: [usize; KEY_COUNT] = [0; KEY_COUNT];

/// A restart clears this, along with whatever the constructors did.
static STARTED: AtomicBool = AtomicBool::new(false);

/// Puts `state` into the running thread's block, and returns what was there.
#[inline(always)]
fn replace_state(state: impl FnOnce(*mut Thread) -> ThreadState) -> ThreadState {
    let thread: *mut Thread;
    // SAFETY: in a compartment with C, FS points at a block of the running thread's own, which
    // starts with its address and has room for a `Thread`.
    unsafe {
        asm!("mov {}, fs:0", out(reg) thread, options(nostack, readonly, preserves_flags));
        let Thread { specific_data, held_mutexes, locale, .. } = *thread;
        [(*thread).specific_data, (*thread).held_mutexes, (*thread).locale] = state(thread);
        ((*thread).previous, (*thread).next, (*thread).id) = (thread, thread, 1);
        [specific_data, held_mutexes, locale]
    }
}

/// Compartments that share a stack share its block, and each has its own musl. So the fields that
/// point into a musl's statics are set for each call, and put back after it.
#[unsafe(export_name = "caisson.c.enter")]
fn enter() -> ThreadState {
    let outer = replace_state(|thread| {
        // An empty list of mutexes points at itself.
        let no_mutexes = thread as usize + offset_of!(Thread, held_mutexes);
        let locale = &raw mut __libc as usize + offset_of!(Library, locale);
        [&raw mut SPECIFIC_DATA as usize, no_mutexes, locale]
    });
    if !STARTED.load(Relaxed) {
        start();
    }
    outer
}

#[unsafe(export_name = "caisson.c.leave")]
fn leave(outer: ThreadState) {
    replace_state(|_| outer);
}

/// For a thread that begins in a component with C, and so comes through none of its gates.
pub fn enter_for_good() {
    enter();
}

#[cold]
fn start() {
    static NO_AUXILIARY_VALUES: [usize; 2] = [0; 2];
    // A constructor may call a gate that leads back here.
    STARTED.store(true, Relaxed);
    let mut next = (&raw const caisson_constructors_first) as usize;
    // SAFETY: no C has run yet. The linker fills the space between the marks with constructors.
    unsafe {
        __libc.auxiliary_vector = NO_AUXILIARY_VALUES.as_ptr();
        __libc.page_bytes = PAGE_BYTES;
        // The compiler must not reason from the marks' types, which hold nothing.
        asm!("/* {} */", inout(reg) next, options(nostack, preserves_flags));
        while next < (&raw const caisson_constructors_last) as usize {
            call_unchecked((next as *const usize).read());
            next += size_of::<Constructor>();
        }
    }
}

/// Constructors have any of several C types, so control-flow integrity must not check this call.
#[unsafe(naked)]
unsafe extern "C" fn call_unchecked(function: usize) {
    core::arch::naked_asm!("jmp rdi")
}
