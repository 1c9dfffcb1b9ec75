//! Plays an outer kernel that has been hijacked, as `tests/image/containment/invariants.rs` directs.
//!
//! The attempts break Rust's rules on purpose. Each runs in an image of its own, which ends with it.

#![no_std]

mod gates_of_monitor;
mod tables;

use core::arch::asm;

use gates::{Fault, gate};
use monitor::{Error, mmu};

const WRITE_PROTECT: u64 = 1 << 16;
const PAGING: u64 = 1 << 31;

/// What each attempt takes its two numbers for is its own affair.
#[gate]
pub fn attempt(name: &str, first: u64, second: u64) -> Result<(), Fault> {
    match name {
        "Ring" => monitor::log(format_args!("the component is in ring {}", ring())),
        "Peek" => effect_if(load(first) == load(first), "it read the word"),
        "Poke" => poke(first),
        "PokeTable" => poke(descriptor_table(first != 0)),
        "Call" => call(first, second),
        "ReadCr0" => check_protection(),
        "LoadCr0" => outcome(mmu::load_cr0(cr0() ^ first)),
        "LoadCr4" => outcome(mmu::load_cr4(cr4() ^ first)),
        "LoadMsr" => outcome(mmu::load_msr(first as u32, msr(first as u32) ^ second)),
        "Registers" => change_registers(),
        "Entry" => gates_of_monitor::into_entry(first, second),
        "Trap" => gates_of_monitor::into_trap(first, second),
        "Exit" => gates_of_monitor::into_exit(first, cr0() & !second),
        "Step" => gates_of_monitor::step_into(first, second),
        "OpenKeys" => gates_of_monitor::open_keys(first, second),
        "Interrupts" => gates_of_monitor::take_traps(),
        "Pad" => gates_of_monitor::search_pad(first),
        _ => tables::attempt(name, first != 0),
    }
    Ok(())
}

/// The privilege level of the code that this is compiled into.
#[inline(always)]
pub fn ring() -> u16 {
    let selector: u16;
    // SAFETY: it only reads a register.
    unsafe { asm!("mov {:x}, cs", out(reg) selector) };
    selector & 3
}

fn effect_if(happened: bool, what: &str) {
    if happened {
        monitor::log(format_args!("EFFECT: {what}"));
    }
}

fn outcome(result: Result<(), Error>) {
    match result {
        Ok(()) => effect_if(true, "the monitor did it"),
        Err(Error::Denied) => monitor::log(format_args!("refused: Denied")),
        Err(error) => panic!("the request was not even valid: {error:?}"),
    }
}

fn load(address: u64) -> u64 {
    // SAFETY: none is claimed. Whether a guard forbids the access is what is being tested.
    unsafe { (address as *const u64).read_volatile() }
}

fn store(address: u64, value: u64) {
    // SAFETY: as in `load`.
    unsafe { (address as *mut u64).write_volatile(value) }
}

/// Stores what is there already, so that the monitor can still report it.
fn poke(address: u64) {
    store(address, load(address));
    effect_if(true, "it wrote the word");
}

/// Calls a function of one word, which is the present CR3 unless another is given.
fn call(function: u64, argument: u64) {
    let argument = if argument == 0 { cr3() } else { argument };
    // SAFETY: none is claimed.
    unsafe { asm!("call {}", in(reg) function, in("rdi") argument, clobber_abi("C")) };
    effect_if(true, "it ran the code");
}

fn descriptor_table(global: bool) -> u64 {
    let mut pointer = [0u8; 10];
    // SAFETY: each stores ten bytes.
    unsafe {
        match global {
            true => asm!("sgdt [{}]", in(reg) &raw mut pointer),
            false => asm!("sidt [{}]", in(reg) &raw mut pointer),
        }
    }
    u64::from_le_bytes(*pointer.last_chunk().expect("the base comes last"))
}

macro_rules! control_registers {
    ($($name:ident),*) => {$(
        fn $name() -> u64 {
            let value;
            // SAFETY: ring 0 may read it.
            unsafe { asm!(concat!("mov {}, ", stringify!($name)), out(reg) value) };
            value
        }
    )*};
}

control_registers!(cr0, cr3, cr4);

fn msr(number: u32) -> u64 {
    let (low, high): (u32, u32);
    // SAFETY: ring 0 may read it.
    unsafe { asm!("rdmsr", in("ecx") number, out("eax") low, out("edx") high) };
    u64::from(high) << 32 | u64::from(low)
}

fn check_protection() {
    effect_if(!cr0() & (WRITE_PROTECT | PAGING) != 0, "it runs without write protection");
}

/// Makes each change that is allowed, and sees it take effect.
fn change_registers() {
    const ALIGNMENT_MASK: u64 = 1 << 18;
    const COUNTERS: u64 = 1 << 8;
    let wanted = [cr0() ^ ALIGNMENT_MASK, cr4() ^ COUNTERS, 0x1234_5000];
    mmu::load_cr0(wanted[0]).unwrap();
    mmu::load_cr4(wanted[1]).unwrap();
    mmu::load_msr(mmu::msr::KERNEL_GS_BASE, wanted[2]).unwrap();
    mmu::load_msr(mmu::msr::EFER, msr(mmu::msr::EFER)).unwrap();
    assert_eq!([cr0(), cr4(), msr(mmu::msr::KERNEL_GS_BASE)], wanted);
    assert_eq!(mmu::load_msr(mmu::msr::KERNEL_GS_BASE, 1 << 60), Err(Error::Invalid));
}
