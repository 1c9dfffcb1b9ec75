//! Stands in for a rewritten `XRSTOR`, which could load PKRU (Intel SDM volume 1, section 13.8).

use core::arch::naked_asm;

use abi::context::{DEFAULT_MXCSR, DEFAULT_X87_CONTROL};

/// What a component in its initial state is loaded from.
static ZEROS: [u8; 1024] = [0; 1024];
/// The size of each component up to AVX-512's, in the compacted format. None is padded.
static SIZES: [u16; 8] = [0, 0, 256, 64, 64, 64, 512, 1024];

/// Restores those of the x87, SSE, AVX and AVX-512 components that eax names, from the area at rdi.
/// Keeps the integer registers and the flags. A header that the CPU would refuse is not checked.
///
/// # Safety
/// rdi points at an XSAVE area, and the caller expects those components to change.
#[unsafe(naked)]
pub unsafe extern "C" fn restore_vectors() {
    naked_asm!(
        include_str!("vectors.s"),
        ZEROS = sym ZEROS,
        SIZES = sym SIZES,
        DEFAULT_MXCSR = const DEFAULT_MXCSR,
        DEFAULT_X87_CONTROL = const DEFAULT_X87_CONTROL,
    )
}

#[cfg(test)]
mod tests {
    use core::arch::asm;
    use core::arch::x86_64::{__cpuid_count, _xgetbv};

    use super::*;

    const MXCSR: usize = 24;
    const HEADER: usize = 512;
    const COMPONENTS: u64 = 0b1110_0111;

    #[derive(Clone, PartialEq, Debug)]
    #[repr(align(64))]
    struct Area([u8; 4096]);

    fn enabled() -> u64 {
        // SAFETY: Linux enables XSAVE on every CPU that Caisson runs on.
        unsafe { _xgetbv(0) & COMPONENTS }
    }

    /// A valid area, in which the components `present` hold noise.
    fn area(seed: u8, present: u64, compacted: Option<u64>) -> Area {
        let mut area = Area(core::array::from_fn(|at| (at * 31 + at / 253) as u8 ^ seed));
        area.0[..32].fill(0);
        // Every exception is masked, and only the rounding differs.
        area.0[..2]
            .copy_from_slice(&(DEFAULT_X87_CONTROL | u16::from(seed & 3) << 10).to_le_bytes());
        area.0[4] = seed;
        area.0[MXCSR..][..4]
            .copy_from_slice(&(DEFAULT_MXCSR | u32::from(seed & 3) << 13).to_le_bytes());
        area.0[HEADER..][..64].fill(0);
        area.0[HEADER..][..8].copy_from_slice(&present.to_le_bytes());
        area.0[HEADER + 8..][..8]
            .copy_from_slice(&compacted.map_or(0, |it| it | 1 << 63).to_le_bytes());
        area
    }

    #[unsafe(naked)]
    unsafe extern "C" fn real() {
        naked_asm!("xrstor64 [rdi]", "ret")
    }

    /// The registers, in the standard format, after `routine` has loaded `mask` over other noise.
    fn after(routine: unsafe extern "C" fn(), source: &Area, mask: u64) -> Area {
        let (before, clean) = (area(0x55, enabled(), None), area(0, 0, None));
        let mut after = Area([0; 4096]);
        // SAFETY: the areas are valid, and the registers end in their initial state.
        unsafe {
            asm!(
                "mov eax, r8d", "xrstor64 [r9]",
                "mov eax, ecx", "call rsi",
                "mov eax, r8d", "xsave64 [r10]", "xrstor64 [r11]",
                in("rdi") source, in("rsi") routine, in("rcx") mask, in("rdx") 0, in("r8") enabled(),
                in("r9") &before, in("r10") &mut after, in("r11") &clean, out("rax") _, clobber_abi("C"),
            );
        }
        // The CPU may or may not notice that a component is in its initial state.
        after.0[HEADER..][..8].fill(0);
        after
    }

    #[test]
    fn every_mask_and_format_loads_what_the_instruction_would() {
        let subsets = || (0..=enabled()).filter(|it| it & !enabled() == 0);
        let can_compact = __cpuid_count(0xd, 1).eax & 2 != 0;
        for (mask, present) in subsets().flat_map(|mask| subsets().map(move |it| (mask, it))) {
            let formats = [None, Some(present), Some(enabled())];
            for format in formats.into_iter().filter(|it| it.is_none() || can_compact) {
                let source = area(0xa2, present, format);
                let [ours, expected] = [restore_vectors, real].map(|it| after(it, &source, mask));
                let differs = ours.0.iter().zip(expected.0).position(|(ours, real)| *ours != real);
                assert_eq!(differs, None, "mask {mask:#x}, present {present:#x}, {format:x?}");
            }
        }
    }
}
