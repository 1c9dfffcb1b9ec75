//! The descriptor tables, and the stacks on which ring 0 is entered.

use core::cell::UnsafeCell;
use core::ops::Range;
use core::sync::atomic::AtomicU64;

use abi::layout::PAGE_BYTES;
use spin::Once;
use x86_64::PrivilegeLevel::{Ring0, Ring3};
use x86_64::VirtAddr;
use x86_64::instructions::tables::{lidt, load_tss};
use x86_64::registers::control::Cr0Flags;
use x86_64::registers::segmentation::{CS, DS, ES, SS, Segment, SegmentSelector};
use x86_64::structures::DescriptorTablePointer;
use x86_64::structures::gdt::{Descriptor, GlobalDescriptorTable};
use x86_64::structures::idt::Entry;
use x86_64::structures::tss::TaskStateSegment;

use super::boot::CR0;
use super::entry;
use super::interrupts::vector;

// SYSCALL and SYSRET need this order. With no 32-bit code segment, ring 3 cannot leave long mode.
pub const MONITOR_CODE: SegmentSelector = SegmentSelector::new(1, Ring0);
pub const MONITOR_DATA: SegmentSelector = SegmentSelector::new(2, Ring0);
pub const USER_DATA: SegmentSelector = SegmentSelector::new(3, Ring3);
pub const USER_CODE: SegmentSelector = SegmentSelector::new(4, Ring3);

pub const MONITOR_STACK_BYTES: usize = 64 << 10;
const ENTRY_STACK_BYTES: usize = 24 << 10;

/// A stack whose lowest page is unmapped, as a guard.
#[repr(C, align(4096))]
pub struct Stack<const BYTES: usize>(UnsafeCell<[u8; BYTES]>);

// SAFETY: only the stack pointer of the one CPU reaches the contents.
unsafe impl<const BYTES: usize> Sync for Stack<BYTES> {}

impl<const BYTES: usize> Stack<BYTES> {
    const fn new() -> Self {
        Self(UnsafeCell::new([0; BYTES]))
    }

    fn range(&self) -> Range<u64> {
        let start = self.0.get() as u64;
        start..start + BYTES as u64
    }
}

/// Serves every entry from ring 3.
pub static MONITOR_STACK: Stack<MONITOR_STACK_BYTES> = Stack::new();

/// Vectors switch to one of these, as compiled code keeps data below its stack pointer.
pub static ENTRY_STACKS: [Stack<ENTRY_STACK_BYTES>; 4] = [const { Stack::new() }; 4];

/// Vectors that can arrive while another's frame is live have different stacks.
const fn entry_stack(number: u8) -> u16 {
    match number {
        // MOV SS delays a debug trap until after the next instruction, which may enter ring 0.
        vector::DEBUG => 0,
        vector::NON_MASKABLE => 1,
        vector::DOUBLE_FAULT | vector::MACHINE_CHECK if !super::NESTED => 1,
        vector::FIRST_INTERRUPT.. => 2,
        _ => 3,
    }
}

/// The top of a vector's stack, from the start of them all.
pub const fn entry_stack_end(number: u8) -> usize {
    (entry_stack(number) as usize + 1) * ENTRY_STACK_BYTES
}

/// What the CPU reads for itself, whatever keys are in force. It has a page of its own, with no key.
#[repr(C, align(4096))]
pub struct Descriptors {
    /// For a nested monitor's exit gate.
    pub outer_cr0: AtomicU64,
    task: Once<TaskStateSegment>,
    segments: Once<GlobalDescriptorTable>,
    gates: Once<[Entry<()>; vector::COUNT]>,
}

pub static DESCRIPTORS: Descriptors = Descriptors {
    outer_cr0: AtomicU64::new(CR0.union(Cr0Flags::WRITE_PROTECT).bits()),
    task: Once::new(),
    segments: Once::new(),
    gates: Once::new(),
};

const _: () = assert!(size_of::<Descriptors>() == PAGE_BYTES as usize);

/// The stack pointer with which the CPU delivers a vector.
fn landing(number: u8) -> u64 {
    cfg_select! {
        feature = "nested" => super::gates::landing(number),
        _ => ENTRY_STACKS.as_ptr() as u64 + entry_stack_end(number) as u64,
    }
}

pub fn guard_pages() -> impl Iterator<Item = Range<u64>> {
    let stacks = ENTRY_STACKS.iter().map(Stack::range).chain([MONITOR_STACK.range()]);
    stacks.map(|stack| stack.start..stack.start + PAGE_BYTES)
}

#[inline(never)]
#[unsafe(link_section = ".text.privileged")]
pub fn init() {
    // A new task segment has no I/O bitmap, which denies ring 3 every port.
    let task = DESCRIPTORS.task.call_once(|| {
        let mut task = TaskStateSegment::new();
        for number in 0..vector::COUNT as u8 {
            task.interrupt_stack_table[usize::from(entry_stack(number))] =
                VirtAddr::new(landing(number));
        }
        // For the one vector that keeps the stack of ring 0, when it comes from ring 3.
        task.privilege_stack_table[0] =
            task.interrupt_stack_table[usize::from(entry_stack(vector::EVENT_CHANNELS))];
        task
    });
    let mut segments = GlobalDescriptorTable::new();
    segments.append(Descriptor::kernel_code_segment());
    segments.append(Descriptor::kernel_data_segment());
    segments.append(Descriptor::user_data_segment());
    segments.append(Descriptor::user_code_segment());
    let task = segments.append(Descriptor::tss_segment(task));
    DESCRIPTORS.segments.call_once(|| segments).load();
    // SAFETY: each selector names a descriptor of its kind in the table just loaded.
    unsafe {
        CS::set_reg(MONITOR_CODE);
        SS::set_reg(MONITOR_DATA);
        DS::set_reg(SegmentSelector::NULL);
        ES::set_reg(SegmentSelector::NULL);
        load_tss(task);
    }

    let gates = DESCRIPTORS.gates.call_once(|| core::array::from_fn(|number| gate(number as u8)));
    let limit = size_of_val(gates) as u16 - 1;
    // SAFETY: the table is static, and each of its gates is valid.
    unsafe { lidt(&DescriptorTablePointer { limit, base: VirtAddr::from_ptr(gates) }) };
}

fn gate(number: u8) -> Entry<()> {
    let mut gate = Entry::missing();
    #[cfg(feature = "xen")]
    if number == vector::EVENT_CHANNELS {
        // SAFETY: in ring 0 it arrives only in `timer::halt`, with nothing below the stack pointer.
        unsafe { gate.set_handler_addr(VirtAddr::from_ptr(super::gates::event_stub as *const ())) };
        return gate;
    }
    // SAFETY: the stub is this vector's, and `entry_stack` keeps live frames apart.
    let options =
        unsafe { gate.set_handler_addr(entry::stub(number)).set_stack_index(entry_stack(number)) };
    if number == vector::BREAKPOINT {
        options.set_privilege_level(Ring3);
    }
    gate
}
