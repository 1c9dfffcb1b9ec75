//! What `safestack` and `stack-protector` call.

use abi::layout::MAX_THREADS;
use monitor::finding::{Finding, report};

unsafe extern "C" {
    #[link_name = "caisson.unsafe_tops"]
    static mut UNSAFE_TOPS: [u64; MAX_THREADS];
}

/// Finding the pointer by the thread's index, and not through FS, keeps gates cheap, and works
/// before a C library has set up thread-local storage.
#[unsafe(no_mangle)]
extern "C" fn __safestack_pointer_address() -> *mut u64 {
    // SAFETY: the build reserves a word for each thread, and only that thread uses it.
    let top = unsafe { &mut *(&raw mut UNSAFE_TOPS).cast::<u64>().add(monitor::thread::current()) };
    crate::home::ready_unsafe_stack(top);
    top
}

/// Keeps musl's canary, and the handler beside it, out of the link. The build sends every use of the
/// name to a word that the monitor fills.
#[unsafe(export_name = "__stack_chk_guard")]
static UNUSED_CANARY: u64 = 0;

/// Takes the place of musl's, and sets only the canary in the thread block, which `safestack` uses.
#[cfg(feature = "program")]
#[unsafe(no_mangle)]
extern "C" fn __init_ssp(entropy: &[u8; 8]) {
    // SAFETY: musl calls this once its first thread block is in place, and this is the canary's word.
    unsafe { core::arch::asm!("mov fs:[0x28], {}", in(reg) u64::from_ne_bytes(*entropy)) };
}

#[unsafe(no_mangle)]
extern "C" fn __stack_chk_fail() -> ! {
    report(Finding::StackProtector, None, format_args!("a write ran over the end of a stack frame"))
}
