//! Finds out whether code depends on the floating-point control words, which a hostile side can change.

use std::fs;
use std::path::Path;

use anyhow::Result;
use iced_x86::{Decoder, DecoderOptions, Instruction};
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSection, SectionKind};

/// The stems of the SSE and AVX instructions that round or raise floating-point exceptions.
const ARITHMETIC: [&str; 16] = [
    "add", "addsub", "cmp", "comi", "div", "dp", "hadd", "hsub", "max", "min", "mul", "round",
    "sqrt", "sub", "ucomi", "rndscale",
];

pub fn computes_floats(object: &Path) -> Result<bool> {
    let bytes = fs::read(object)?;
    let object = ElfFile64::<Endianness>::parse(&*bytes)?;
    let mut seen = std::collections::HashSet::new();
    for section in object.sections().filter(|section| section.kind() == SectionKind::Text) {
        let mut code = Decoder::new(64, section.data()?, DecoderOptions::NONE).into_iter();
        if code
            .any(|instruction| seen.insert(instruction.code()) && depends_on_controls(&instruction))
        {
            return Ok(true);
        }
    }
    Ok(false)
}

fn depends_on_controls(instruction: &Instruction) -> bool {
    let name = format!("{:?}", instruction.mnemonic()).to_lowercase();
    let name = name.strip_prefix('v').unwrap_or(&name);
    let stem = ["ps", "pd", "ss", "sd"].iter().find_map(|suffix| name.strip_suffix(suffix));
    // Names that start with `f` are the x87's, and the fused multiplications.
    name.starts_with('f')
        || name.starts_with("cvt")
        || stem.is_some_and(|stem| ARITHMETIC.contains(&stem))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn depends(bytes: &[u8]) -> bool {
        depends_on_controls(&Decoder::new(64, bytes, DecoderOptions::NONE).decode())
    }

    #[test]
    fn arithmetic_depends_on_the_control_words_and_moves_do_not() {
        let (divsd, cvtsi2sd, fsqrt) =
            ([0xf2, 0x0f, 0x5e, 0xc1], [0xf2, 0x0f, 0x2a, 0xc0], [0xd9, 0xfa]);
        let (movaps, xorps, paddd) =
            ([0x0f, 0x28, 0xc1], [0x0f, 0x57, 0xc0], [0x66, 0x0f, 0xfe, 0xc1]);
        assert!(depends(&divsd) && depends(&cvtsi2sd) && depends(&fsqrt));
        assert!(!depends(&movaps) && !depends(&xorps) && !depends(&paddd));
    }
}
