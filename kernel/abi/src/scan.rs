//! Finds the bytes of instructions that can change PKRU, at any alignment.

/// An instruction with which ring 3 can load PKRU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyWrite {
    Wrpkru,
    Xrstor,
}

/// The offset of each in `code` (Intel SDM volume 2: `0F 01 EF`, and `0F AE /5` with a memory operand).
pub fn key_writes(code: &[u8]) -> impl Iterator<Item = (usize, KeyWrite)> {
    let suspect = |&start: &usize| code[start..].first_chunk().is_none_or(has_opcode);
    let offsets = (0..code.len()).step_by(BLOCK_BYTES).filter(suspect);
    offsets.flat_map(|start| start..start + BLOCK_BYTES).filter_map(|offset| {
        // The last byte is opaque so that the compiler cannot put a WRPKRU in the code that looks for one.
        match *code.get(offset..)?.first_chunk()? {
            [0x0f, 0x01, last] if last == core::hint::black_box(0xef) => {
                Some((offset, KeyWrite::Wrpkru))
            }
            [0x0f, 0xae, modrm] if modrm >> 3 & 7 == 5 && modrm >> 6 != 3 => {
                Some((offset, KeyWrite::Xrstor))
            }
            _ => None,
        }
    })
}

const BLOCK_BYTES: usize = 64;

/// Whether either opcode starts in a block. It has no branch, so that it compiles to vector code.
fn has_opcode(block: &[u8; BLOCK_BYTES + 1]) -> bool {
    (0..BLOCK_BYTES).fold(false, |found, at| {
        found | (block[at] == 0x0f) & ((block[at + 1] == 0x01) | (block[at + 1] == 0xae))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sequence_is_found_wherever_it_lies_among_the_blocks() {
        const BYTES: usize = 3 * BLOCK_BYTES + 1;
        for (last, kind) in [([0x01, 0xef], KeyWrite::Wrpkru), ([0xae, 0x2f], KeyWrite::Xrstor)] {
            for offset in 0..BYTES - 2 {
                let mut code = [0x0f; BYTES];
                code[offset + 1..][..2].copy_from_slice(&last);
                assert!(key_writes(&code).eq([(offset, kind)]), "at {offset}");
                assert_eq!(key_writes(&code[..offset + 2]).count(), 0);
            }
        }
    }
}
