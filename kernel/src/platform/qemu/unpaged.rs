//! Ends the run when outer code turns paging off, by a jump to a nested gate's load of CR0.
//!
//! A CPU refuses that in 64-bit mode, but QEMU's emulation does it, and drops the high half of each
//! address. What runs next is the instruction after the load or, if a trap comes first, what the IDT
//! names. With PE clear too that is a real-mode vector, and the trap's frame goes wherever outer code
//! has pointed the stack. So both ways lead to code that the chipset keeps read-only.

use alloc::format;
use alloc::vec::Vec;

use abi::boot::{EXIT_PORT, STATUS_FAULT};
use abi::layout::PAGE_BYTES;
use pci_types::ConfigRegionAccess;

use super::forgery::SMI_ENTRY;
use super::pci::{Configuration, host_bridge};
use super::registers::Registers;
use super::serial::{DIAGNOSTICS_PORT, REPORT_PORT};
use crate::platform::x86::nested;
use crate::report::refuse;

/// The first segment for option ROMs, which have served their purpose, and the two pages
/// after its first, which hold every vector wherever in its page the IDT starts.
const ROM: u32 = 0xc_0000;
const VECTORS: u32 = ROM + PAGE_BYTES as u32;

/// The register whose bits 8 and 9 let that segment's RAM be read and written (Intel 3 Series
/// datasheet, PAM1).
const ATTRIBUTES: u16 = 0x90;
const READABLE: u32 = 1 << 8;
const WRITABLE: u32 = 1 << 9;

const NOP: u8 = 0x90;
const MESSAGE: &str = "a compartment in ring 0 turned paging off";

pub fn catch() {
    allow(READABLE | WRITABLE);
    let rom = place(ROM, &ending());
    // Segment and offset. As a gate for protected mode it is invalid, which shuts the machine down.
    place(VECTORS, &(ROM << 12).to_le_bytes().repeat(PAGE_BYTES as usize / 2));
    allow(READABLE);
    let first: u8 = rom.read(0);
    rom.write(0, !first);
    if rom.read::<u8>(0) != first {
        refuse(format_args!("the nested monitor needs a chipset that can make RAM read-only"));
    }
    nested::alias_interrupt_table(VECTORS);

    let gates = nested::gates::code();
    let mut slide = [NOP].repeat((gates.end - gates.start) as usize);
    // MOV EAX, ROM; JMP EAX
    slide.extend([&[0xb8], &ROM.to_le_bytes()[..], &[0xff, 0xe0]].concat());
    assert!(gates.start as u32 as usize + slide.len() < SMI_ENTRY as usize, "the gates come first");
    place(gates.start as u32, &slide);
}

fn allow(access: u32) {
    // SAFETY: nothing else uses that segment.
    unsafe {
        let others = Configuration.read(host_bridge(), ATTRIBUTES) & !(READABLE | WRITABLE);
        Configuration.write(host_bridge(), ATTRIBUTES, others | access);
    }
}

fn place(physical: u32, bytes: &[u8]) -> Registers {
    // SAFETY: it is below the image, where nobody is given a frame.
    let memory = unsafe { Registers::map(physical.into(), bytes.len()) };
    bytes.iter().enumerate().for_each(|(offset, &byte)| memory.write(offset, byte));
    memory
}

/// Code that reports and halts. It has only byte operands, and so is the same in every mode.
fn ending() -> Vec<u8> {
    let diagnostic = format!("caisson: {MESSAGE}\n");
    let report = format!(
        "cause=fault\0fault=gate\0compartment=monitor\0message={MESSAGE}\0status={STATUS_FAULT}\0"
    );
    let outputs = [
        (DIAGNOSTICS_PORT, diagnostic.as_bytes()),
        (REPORT_PORT, report.as_bytes()),
        (EXIT_PORT, &[STATUS_FAULT]),
    ];
    // CLI
    let mut code = Vec::from([0xfa]);
    for (port, bytes) in outputs {
        let [low, high] = port.to_le_bytes();
        // MOV DL, low; MOV DH, high; and for each, MOV AL, byte; OUT DX, AL
        code.extend([0xb2, low, 0xb6, high]);
        code.extend(bytes.iter().flat_map(|&byte| [0xb0, byte, 0xee]));
    }
    // HLT; JMP back to it
    code.extend([0xf4, 0xeb, 0xfd]);
    code
}
