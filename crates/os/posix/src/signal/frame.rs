//! The frame that a signal handler finds on its stack: Linux's `struct rt_sigframe`.

use core::mem::offset_of;

use abi::context::{USER_FLAGS, VECTOR_BYTES, VECTOR_COMPONENTS, xsave};
use linux_raw_sys::general as linux;
use monitor::app::{Context, Registers};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::errno::{EFAULT, EINVAL, ENOMEM, EPERM, Result, require};
use crate::layouts::{Action, SignalInfo, SignalStack};
use crate::memory::Pointer;
use crate::thread::{ADDRESS_LIMIT, Thread};

/// What the System V ABI lets a function use below its stack pointer.
const RED_ZONE_BYTES: u64 = 128;
const DIRECTION_FLAG: u64 = 1 << 10;

// From Linux's `asm/sigcontext.h` and `asm/ucontext.h`.
const FP_XSTATE_MAGIC1: u32 = 0x4650_5853;
const FP_XSTATE_MAGIC2: u32 = 0x4650_5845;
const SOFTWARE_BYTES_OFFSET: usize = 464;
const UC_FP_XSTATE: u64 = 1;

#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct UserContext {
    flags: u64,
    link: u64,
    stack: SignalStack,
    registers: Registers,
    segments: [u16; 4],
    error_code: u64,
    trap_number: u64,
    old_mask: u64,
    fault_address: u64,
    vector_state: u64,
    reserved: [u64; 8],
    mask: u64,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Frame {
    return_address: u64,
    context: UserContext,
    info: SignalInfo,
}

const _: () = assert!(size_of::<Frame>() == 440);

/// A thread's `sigaltstack`. It has no bytes when disabled.
#[derive(Clone, Copy, Default)]
pub struct AlternateStack {
    base: u64,
    bytes: u64,
    /// `SS_AUTODISARM`: it is disabled while a handler runs.
    disarms: bool,
}

impl AlternateStack {
    /// Whether a handler is running on it. With `SS_AUTODISARM`, Linux takes it that none is.
    fn is_in_use(self, stack_pointer: u64) -> bool {
        !self.disarms && self.holds(stack_pointer)
    }

    fn holds(self, stack_pointer: u64) -> bool {
        stack_pointer > self.base && stack_pointer - self.base <= self.bytes
    }

    pub fn describe(self, stack_pointer: u64) -> SignalStack {
        let flags = match self.bytes {
            0 => linux::SS_DISABLE,
            _ if self.is_in_use(stack_pointer) => linux::SS_ONSTACK,
            _ => 0,
        };
        let flags = flags | if self.disarms { linux::SS_AUTODISARM } else { 0 };
        SignalStack { base: self.base, flags, padding: 0, bytes: self.bytes }
    }

    /// What this becomes when a thread whose stack is at `stack_pointer` asks for `wanted`.
    pub fn replace(self, wanted: SignalStack, stack_pointer: u64) -> Result<Self> {
        require(!self.is_in_use(stack_pointer), EPERM)?;
        let disarms = wanted.flags & linux::SS_AUTODISARM != 0;
        match wanted.flags & !linux::SS_AUTODISARM {
            linux::SS_DISABLE => Ok(Self::default()),
            0 | linux::SS_ONSTACK => {
                require(wanted.bytes >= linux::MINSIGSTKSZ.into(), ENOMEM)?;
                Ok(Self { base: wanted.base, bytes: wanted.bytes, disarms })
            }
            _ => Err(EINVAL),
        }
    }
}

/// Saves `context` and `mask` on the application's stack, and points `context` at the handler.
pub fn push_frame(
    thread: &Thread,
    context: &mut Context,
    action: &Action,
    info: &SignalInfo,
    mask: u64,
) -> Result<()> {
    require(action.flags & u64::from(linux::SA_RESTORER) != 0, EFAULT)?;
    require(action.handler < ADDRESS_LIMIT, EFAULT)?;
    let alternate = thread.signals.alternate_stack.get();
    let stack_pointer = context.registers.rsp;
    let is_nested = alternate.is_in_use(stack_pointer);
    let switches =
        action.flags & u64::from(linux::SA_ONSTACK) != 0 && alternate.bytes > 0 && !is_nested;
    let top = if switches {
        alternate.base.saturating_add(alternate.bytes)
    } else {
        stack_pointer.saturating_sub(RED_ZONE_BYTES)
    };
    let extended_bytes = VECTOR_BYTES + size_of_val(&FP_XSTATE_MAGIC2);
    let vector_state = top.saturating_sub(extended_bytes as u64) & !63;
    // A function is entered with its stack pointer eight below a multiple of sixteen.
    let address = (vector_state.saturating_sub(size_of::<Frame>() as u64) & !15).saturating_sub(8);
    require(!(switches || is_nested) || alternate.holds(address), EFAULT)?;

    let is_fault = info.signal == linux::SIGSEGV as i32 && info.code > 0;
    let frame = Frame {
        return_address: action.restorer,
        context: UserContext {
            flags: UC_FP_XSTATE,
            stack: alternate.describe(stack_pointer),
            registers: context.registers,
            old_mask: mask,
            fault_address: if is_fault { info.fields[0] } else { 0 },
            vector_state,
            mask,
            ..UserContext::default()
        },
        info: *info,
    };
    let mut memory = thread.memory();
    memory.write(Pointer::new(address), &frame)?;
    let saved = memory.bytes_mut(Pointer::new(vector_state), extended_bytes)?;
    let software =
        [FP_XSTATE_MAGIC1, extended_bytes as u32, VECTOR_COMPONENTS as u32, 0, VECTOR_BYTES as u32];
    saved[..VECTOR_BYTES].copy_from_slice(&context.vector);
    saved[SOFTWARE_BYTES_OFFSET..][..size_of_val(&software)].copy_from_slice(software.as_bytes());
    saved[VECTOR_BYTES..].copy_from_slice(FP_XSTATE_MAGIC2.as_bytes());

    if alternate.disarms {
        thread.signals.alternate_stack.take();
    }
    context.vector = Context::initial().vector;
    let registers = &mut context.registers;
    registers.rdi = info.signal as u64;
    registers.rsi = address + offset_of!(Frame, info) as u64;
    registers.rdx = address + offset_of!(Frame, context) as u64;
    registers.rax = 0;
    registers.rsp = address;
    registers.rip = action.handler;
    registers.rflags &= !DIRECTION_FLAG;
    Ok(())
}

/// Undoes [`push_frame`] once the handler has returned, with whatever changes it made to the frame.
pub fn restore_frame(thread: &Thread, context: &mut Context) -> Result<()> {
    let saved: UserContext = thread.read(Pointer::new(context.registers.rsp))?;
    require(saved.registers.rip < ADDRESS_LIMIT && saved.registers.rsp < ADDRESS_LIMIT, EFAULT)?;
    context.vector = match Pointer::optional(saved.vector_state) {
        Some(pointer) => thread.read(pointer)?,
        None => Context::initial().vector,
    };
    // Reserved bits in MXCSR or the header would make XRSTOR fault (Intel SDM volume 1, 13.8.1).
    context.vector[xsave::MXCSR + 2..][..2].fill(0);
    context.vector[xsave::HEADER] &= VECTOR_COMPONENTS as u8;
    context.vector[xsave::HEADER + 1..][..xsave::HEADER_BYTES - 1].fill(0);
    let rflags = context.registers.rflags & !USER_FLAGS | saved.registers.rflags & USER_FLAGS;
    context.registers = Registers { rflags, ..saved.registers };
    thread.set_mask(saved.mask);
    let alternate = &thread.signals.alternate_stack;
    if let Ok(stack) = alternate.get().replace(saved.stack, saved.registers.rsp) {
        alternate.set(stack);
    }
    Ok(())
}
