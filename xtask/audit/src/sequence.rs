//! The bytes that ring 0 must not find beside a nested monitor, wherever an instruction may start.
//!
//! A sequence begins at its opcode, since whoever jumps to it can skip any prefix that is optional.
//! The encodings are those of the Intel SDM, volume 2, tables.

/// The length of the longest.
pub const MAX_BYTES: usize = 5;

const ESCAPE: u8 = 0x0f;
const EVEX: u8 = 0x62;
const VEX: u8 = 0xc4;
/// Each starts with one of these.
pub const FIRST_BYTES: [u8; 3] = [ESCAPE, EVEX, VEX];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sequence {
    pub instruction: &'static str,
    pub bytes: usize,
}

pub const WRPKRU: &str = "WRPKRU";
pub const XRSTOR: &str = "XRSTOR";

/// The one that `code` starts with.
pub fn at(code: &[u8]) -> Option<Sequence> {
    let (instruction, bytes) = match *code {
        [0x0f, 0x22, ..] => ("MOV to CR", 2),
        [0x0f, 0x23, ..] => ("MOV to DR", 2),
        [0x0f, 0x30, ..] => ("WRMSR", 2),
        // With the prefix F3 it is WRMSRLIST.
        [0x0f, 0x01, 0xc6, ..] => ("WRMSRNS", 3),
        // The forms that name their register in an immediate: F6 in map 7, under VEX and EVEX.
        [VEX, map, prefix, 0xf6, ..] if map & 0x1f == 7 && prefix & 3 == 2 => ("WRMSRNS", 4),
        [EVEX, map, prefix, _, 0xf6, ..] if map & 7 == 7 && prefix & 3 == 2 => ("WRMSRNS", 5),
        [0x0f, 0x01, 0xd1, ..] => ("XSETBV", 3),
        [0x0f, 0x01, 0xef, ..] => (WRPKRU, 3),
        // KVM_HC_CLOCK_PAIRING has the host write at any physical address that ring 0 names.
        [0x0f, 0x01, 0xc1, ..] => ("VMCALL", 3),
        [0x0f, 0x01, 0xd9, ..] => ("VMMCALL", 3),
        [0x0f, group, modrm, ..] => match (group, modrm >> 3 & 7, modrm >> 6 != 3) {
            (0x00, 2, _) => ("LLDT", 3),
            (0x00, 3, _) => ("LTR", 3),
            (0x01, 2, true) => ("LGDT", 3),
            (0x01, 3, true) => ("LIDT", 3),
            (0x01, 6, _) => ("LMSW", 3),
            (0xae, 5, true) => (XRSTOR, 3),
            _ => return None,
        },
        _ => return None,
    };
    Some(Sequence { instruction, bytes })
}

/// Each one in `code`, with its offset.
pub fn all(code: &[u8]) -> impl Iterator<Item = (usize, Sequence)> {
    let starts = code.iter().enumerate().filter(|(_, byte)| matches!(**byte, ESCAPE | EVEX | VEX));
    starts.filter_map(|(offset, _)| Some((offset, at(&code[offset..])?)))
}

#[cfg(test)]
mod tests {
    use iced_x86::{Decoder, DecoderOptions, Mnemonic};

    use super::*;

    /// What a decoder that knows nothing of the table above makes of `code`.
    fn decoded(code: &[u8]) -> Option<&'static str> {
        let instruction = Decoder::new(64, code, DecoderOptions::NONE).decode();
        let target = format!("{:?}", instruction.op0_register());
        Some(match instruction.mnemonic() {
            Mnemonic::Mov if target.starts_with("CR") => "MOV to CR",
            Mnemonic::Mov if target.starts_with("DR") => "MOV to DR",
            Mnemonic::Wrmsr => "WRMSR",
            Mnemonic::Wrmsrns | Mnemonic::Wrmsrlist => "WRMSRNS",
            Mnemonic::Xsetbv => "XSETBV",
            Mnemonic::Wrpkru => WRPKRU,
            Mnemonic::Xrstor | Mnemonic::Xrstor64 => XRSTOR,
            Mnemonic::Vmcall => "VMCALL",
            Mnemonic::Vmmcall => "VMMCALL",
            Mnemonic::Lldt => "LLDT",
            Mnemonic::Ltr => "LTR",
            Mnemonic::Lgdt => "LGDT",
            Mnemonic::Lidt => "LIDT",
            Mnemonic::Lmsw => "LMSW",
            _ => return None,
        })
    }

    #[test]
    fn the_table_agrees_with_a_decoder_on_every_two_byte_opcode() {
        for [second, third] in (0..=u16::MAX).map(u16::to_le_bytes) {
            let code = [0x0f, second, third, 0, 0, 0, 0, 0];
            let found = at(&code).map(|it| it.instruction);
            // A register that does not exist is refused with those that do.
            assert!(found == decoded(&code) || matches!(second, 0x22 | 0x23), "{code:x?}");
            for prefix in [0x66, 0xf2, 0xf3, 0x4c] {
                let meant = decoded(&[&[prefix], &code[..]].concat());
                assert!(meant.is_none() || meant == found, "{prefix:x} {code:x?}");
            }
        }
    }

    #[test]
    fn wrmsrns_with_an_immediate_is_found_and_rdmsr_is_not() {
        let code = [0xc4, 0xc7, 0x7b, 0xf6, 0xc4, 0xc7, 0x7a, 0xf6, 0x62, 0xff, 0x7e, 0x08, 0xf6];
        let found = all(&code).map(|(offset, it)| (offset, it.instruction, it.bytes));
        assert_eq!(Vec::from_iter(found), [(4, "WRMSRNS", 4), (8, "WRMSRNS", 5)]);
    }
}
