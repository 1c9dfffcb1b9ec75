//! Makes registers that a compartment chose safe to load.

use abi::context::{Context, USER_FLAGS, VECTOR_COMPONENTS, xsave};

use crate::cpu;

/// The end of the lower half of the address space.
pub const CANONICAL_END: u64 = 1 << 47;

/// The bits of RFLAGS that are always set in ring 3: the reserved one and the interrupt flag.
pub const FIXED_FLAGS: u64 = 0x202;

const MXCSR_RESERVED_BYTES: core::ops::Range<usize> = xsave::MXCSR + 2..xsave::MXCSR + 4;

/// Clears whatever would fault in the monitor or raise the application's rights. PKRU is never loaded.
pub fn sanitize(context: &mut Context) {
    let registers = &mut context.registers;
    registers.rflags = registers.rflags & USER_FLAGS | FIXED_FLAGS;
    // Address zero is never mapped, so the application faults there as it would have.
    for address in [&mut registers.rip, &mut registers.rsp] {
        if *address >= CANONICAL_END {
            *address = 0;
        }
    }
    context.vector[MXCSR_RESERVED_BYTES].fill(0);
    let header = &mut context.vector[xsave::HEADER..][..xsave::HEADER_BYTES];
    header[0] &= (VECTOR_COMPONENTS & cpu::xcr0()) as u8;
    header[1..].fill(0);
}
