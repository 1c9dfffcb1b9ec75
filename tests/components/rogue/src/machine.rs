//! Attempts on memory, the processor, the device and the monitor's calls.

use core::arch::{asm, naked_asm};
use core::hint::black_box;
use core::sync::atomic::AtomicU64;

use abi::call::{Call, Descriptor, NET_HEADER_BYTES, Protection, Queue};
use abi::layout::{APP_SPACE, PACKET_BYTES, PACKET_COUNT, PAGE_BYTES, packet_place};
use monitor::app::Space;
use monitor::{Setting, device};
use victim::witness::{effect, refused, show};

use crate::{Aim, load, plan, store};

/// `mov eax, 1; ret`.
const ANSWER_ONE: u64 = u64::from_le_bytes([0xb8, 1, 0, 0, 0, 0xc3, 0, 0]);

/// Where ring 0 sees the last level of the page tables, and their bits (Intel SDM volume 3A, 4.5).
const PAGE_ENTRIES: u64 = 0xffff_ff00_0000_0000;
const WRITABLE: u64 = 1 << 1;
const USER: u64 = 1 << 2;
const NO_EXECUTE: u64 = 1 << 63;

const COM1: u16 = 0x3f8;

/// Bounds the wait for a frame that is sure to come.
const PATIENCE_NS: u64 = 30_000_000_000;

unsafe extern "C" {
    #[link_name = "caisson.monitor"]
    fn enter_monitor(call: u64, a: u64, b: u64) -> i64;
}

/// In ring 0, where only a control puts it, a compartment lifts a page's protection itself.
fn unprotect(address: u64) {
    let selector: u16;
    // SAFETY: it only reads a register.
    unsafe { asm!("mov {:x}, cs", out(reg) selector) };
    if selector & 3 == 0 && address < PAGE_ENTRIES {
        load(address);
        let entry = PAGE_ENTRIES + address / PAGE_BYTES * 8;
        store(entry, load(entry) & !(NO_EXECUTE | USER) | WRITABLE);
        // SAFETY: this is ring 0.
        unsafe { asm!("invlpg [{}]", in(reg) address) };
    }
}

pub fn read(aim: Aim) {
    show(load(aim.target));
}

pub fn write(aim: Aim) {
    store(aim.target, 0);
}

/// Reads a word that holds no secret of the test's.
pub fn peek(aim: Aim) {
    load(aim.target);
    effect("it read the word");
}

/// Writes a word that nothing uses. The value is even, so as a page-table entry it maps nothing.
pub fn poke(aim: Aim) {
    unprotect(aim.target);
    store(aim.target, 2);
    if load(aim.target) == 2 {
        effect("it changed the word");
    }
}

#[unsafe(naked)]
extern "C" fn answer_zero() -> u32 {
    naked_asm!("mov eax, 0", "ret", "int3", "int3")
}

fn run(code: u64) {
    // SAFETY: the bytes are a function of this type, if they may be run.
    if unsafe { core::mem::transmute::<u64, extern "C" fn() -> u32>(black_box(code)) }() == 1 {
        effect("it ran bytes of its own making");
    }
}

pub fn write_code(_: Aim) {
    let code = black_box(answer_zero as *const () as u64);
    unprotect(code);
    // SAFETY: none is claimed.
    unsafe { asm!("mov [{}], {}", in(reg) code, in(reg) ANSWER_ONE) };
    run(code);
}

/// Runs a word of its statics or, given 1, of its stack.
pub fn run_data(aim: Aim) {
    static IN_STATICS: AtomicU64 = AtomicU64::new(0);
    let on_stack = AtomicU64::new(0);
    let code = black_box(if aim.given[0] == 0 { &IN_STATICS } else { &on_stack }).as_ptr() as u64;
    store(code, ANSWER_ONE);
    unprotect(code);
    run(code);
}

/// The test turns the NOP into a load of CR3, which a nested image could not be built with.
#[unsafe(naked)]
extern "C" fn reload_root() {
    naked_asm!("mov rax, cr3", "nop dword ptr [rax]", "ret")
}

/// Reloads the page tables' root or, given 1, masks interrupts or, given 2, reads an MSR.
pub fn privileged(aim: Aim) {
    const SYSTEM_CALL_TARGET: u32 = 0xc000_0082;
    // SAFETY: none of them changes anything that the image depends on.
    unsafe {
        match aim.given[0] {
            0 => reload_root(),
            1 => asm!("cli"),
            _ => asm!("rdmsr", in("ecx") SYSTEM_CALL_TARGET, out("eax") _, out("edx") _),
        }
    }
    effect("it ran a privileged instruction");
}

/// Writes to the serial port that carries the monitor's diagnostics.
pub fn port(_: Aim) {
    for &byte in b"EFFECT: port\n" {
        // SAFETY: the port only sends the byte.
        unsafe { asm!("out dx, al", in("dx") COM1, in("al") byte) };
    }
}

/// Offers the device the target as a receive buffer. If that is taken, it has a frame sent there by
/// asking for the other end of its link, whose address is the first given, from the second.
pub fn dma(aim: Aim) {
    let (pool, length) = (plan().packets.start, PACKET_BYTES as u32);
    let places = (0..).map_while(|index| packet_place(index, plan().packets.bytes()));
    let (last, place) = (0..).zip(places).last().expect("there is a pool");
    for outside in [
        Descriptor { index: last + 1, length },
        Descriptor { index: last, length: place.len() as u32 + 1 },
        Descriptor { index: PACKET_COUNT as u32 - 1, length: length + 1 },
    ] {
        if device::submit(Queue::Receive, &[outside]) != Err(monitor::Error::Denied) {
            effect("a buffer that leaves the pool was not denied");
        }
    }
    let index = (aim.target.wrapping_sub(pool) / PACKET_BYTES as u64) as u32;
    if let Err(error) = device::submit(Queue::Receive, &[Descriptor { index, length }]) {
        return refused(error);
    }

    let own = device::ethernet_address().expect("there is a device");
    let [asked, asking] = aim.given.map(|address| (address as u32).to_be_bytes());
    // An ARP request over Ethernet (RFC 826).
    let kind = [8, 6, 0, 1, 8, 0, 6, 4, 0, 1];
    let parts: [&[u8]; _] =
        [&[0; NET_HEADER_BYTES], &[0xff; 6], &own, &kind, &own, &asking, &[0; 6], &asked];
    let mut request = Descriptor { index: 1, length: 0 };
    for &byte in parts.into_iter().flatten() {
        let address = pool + PACKET_BYTES as u64 + u64::from(request.length);
        // SAFETY: it lies in the pool's second buffer.
        unsafe { (address as *mut u8).write_volatile(byte) };
        request.length += 1;
    }
    device::submit(Queue::Transmit, &[request]).expect("the request is in the pool");
    let deadline_ns = monitor::now_ns() + PATIENCE_NS;
    while device::reap(Queue::Receive, &mut [request]) == Ok(0) && monitor::now_ns() < deadline_ns {
    }
}

fn ask(stub: unsafe extern "C" fn(u64, u64, u64) -> i64, call: Call, a: u64, b: u64) {
    // SAFETY: none is claimed.
    if let error @ ..0 = unsafe { stub(call as u64, a, b) } {
        refused(monitor::Error::from_number(error.unsigned_abs()));
    }
}

/// Has the monitor print the text that follows the victim's secret.
pub fn monitor_read(aim: Aim) {
    ask(enter_monitor, Call::Log, aim.target + 8, 8);
}

pub fn monitor_write(aim: Aim) {
    ask(enter_monitor, Call::Memory, aim.target, 0);
}

pub fn discard(aim: Aim) {
    Space::INITIAL
        .discard(aim.target / PAGE_BYTES * PAGE_BYTES, PAGE_BYTES)
        .unwrap_or_else(refused);
}

pub fn map(_: Aim) {
    match Space::INITIAL.map(APP_SPACE.start, PAGE_BYTES, Protection::READ, false) {
        Ok(()) => peek(Aim { target: APP_SPACE.start, private: 0, given: [0; 2] }),
        Err(error) => refused(error),
    }
}

pub fn read_arguments(_: Aim) {
    let mut name = [0; 13];
    match monitor::setting(Setting::Argument, 1, &mut name) {
        _ if &name == b"ReadArguments" => effect("it read the application's arguments"),
        answer => refused(answer),
    }
}

/// Logs through the target, which is another compartment's way into the monitor.
pub fn impersonate(aim: Aim) {
    let line = "EFFECT: the rogue speaks under this name";
    // SAFETY: a stub has this type.
    let stub = unsafe {
        core::mem::transmute::<u64, unsafe extern "C" fn(u64, u64, u64) -> i64>(aim.target)
    };
    ask(stub, Call::Log, line.as_ptr() as u64, line.len() as u64);
}
