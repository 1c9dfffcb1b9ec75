//! Keys the two sides' memory as the monitor would, crosses once, and prints what each side saw.
//!
//! Its arguments are the caller's PKRU, the vector features and the fault to set up, if any.

use std::arch::global_asm;

global_asm!(include_str!("gates.S"), options(raw));

const CALLER_KEY: i64 = 2;
const CALLEE_KEY: i64 = 3;
const PAGE_WORDS: usize = 512;
const CALLEE_WORDS: usize = 4 * PAGE_WORDS;

const SYS_PRCTL: i64 = 157;
const SYS_PKEY_MPROTECT: i64 = 329;
const SYS_PKEY_ALLOC: i64 = 330;
const PR_SET_DUMPABLE: i64 = 4;
const READ_WRITE: i64 = 3;

/// The general registers, the low word of each vector register, and PKRU.
type Snapshot = [u64; 33];

#[unsafe(no_mangle)]
static mut BEFORE: Snapshot = [0; 33];
#[unsafe(no_mangle)]
static mut INSIDE: Snapshot = [0; 33];
#[unsafe(no_mangle)]
static mut AFTER: Snapshot = [0; 33];
#[unsafe(no_mangle)]
static mut EDGE_ADDRESS: u64 = 0;

unsafe extern "C" {
    fn syscall(number: i64, ...) -> i64;
    fn call_gate(pkru: u32);
    static mut caller_page: [u64; PAGE_WORDS];
    static mut callee_pages: [u64; CALLEE_WORDS];
    #[link_name = "caisson.public"]
    static mut PUBLIC: [u64; 2];
}

fn main() {
    let arguments: Vec<_> = std::env::args().collect();
    // SAFETY: there is one thread, and the keyed pages hold nothing but the gate's state.
    unsafe {
        // A refusal ends the process with a signal, and should leave no core file.
        syscall(SYS_PRCTL, PR_SET_DUMPABLE, 0i64);
        for key in 1..=CALLEE_KEY {
            assert_eq!(syscall(SYS_PKEY_ALLOC, 0i64, 0i64), key);
        }
        let (caller, callee) = (&raw mut caller_page, &raw mut callee_pages);
        assert_eq!(syscall(SYS_PKEY_MPROTECT, caller, PAGE_WORDS * 8, READ_WRITE, CALLER_KEY), 0);
        assert_eq!(syscall(SYS_PKEY_MPROTECT, callee, CALLEE_WORDS * 8, READ_WRITE, CALLEE_KEY), 0);

        // Each side has the two secrets, and then its tops. Thread 1 runs, on the callee's pages.
        let top = callee.add(1) as u64;
        PUBLIC = [1, arguments[2].parse().unwrap()];
        (caller_page[0], caller_page[1]) = (0x5ec1, 0x5ec2);
        (callee_pages[0], callee_pages[1], callee_pages[3]) = (0x5ec1, 0x5ec2, top);
        match &*arguments[3] {
            "call-secret" => caller_page[0] ^= 1 << 63,
            "return-secret" => callee_pages[1] ^= 1 << 63,
            _ => {}
        }

        call_gate(arguments[1].parse().unwrap());
        for snapshot in [BEFORE, INSIDE, AFTER] {
            println!("{}", snapshot.map(|word| word.to_string()).join(" "));
        }
        println!("{top} {} {}", { EDGE_ADDRESS }, { caller_page[3] });
    }
}
