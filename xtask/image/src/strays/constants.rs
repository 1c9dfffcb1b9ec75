//! Constants in code that cannot be rewritten, and so are chosen to hold no sequence.

/// Stands for the hash of a function's type, which `cfi` keeps in the four bytes before it. With
/// none of the bytes that start a sequence, it is safe whatever the function starts with.
pub fn harmless_hash(hash: u32) -> u32 {
    let harmless =
        |byte| if audit::sequence::FIRST_BYTES.contains(&byte) { byte ^ 1 } else { byte };
    u32::from_le_bytes(hash.to_le_bytes().map(harmless))
}

/// A PKRU that allows the same. Keys that are wholly open or closed can spell WRMSR, and a key
/// whose access is disabled is just as closed without the bit that disables writes.
pub fn harmless_pkru(pkru: u32) -> u32 {
    const SECOND_KEY_WRITE_DISABLED: u8 = 0b1000;
    let mut bytes = pkru.to_le_bytes();
    for (offset, _) in audit::sequence::all(&pkru.to_le_bytes()) {
        bytes[offset] &= !SECOND_KEY_WRITE_DISABLED;
    }
    u32::from_le_bytes(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_pkru_has_a_harmless_twin_that_opens_the_same_keys() {
        let mut changed = 0;
        for open in (0..=u16::MAX).step_by(2) {
            let pkru = backend_mpk::keys::pkru((1..16).filter(|key| open >> key & 1 != 0));
            let twin = harmless_pkru(pkru);
            changed += usize::from(twin != pkru);
            let allows = |pkru: u32, key: u32| [1u32, 3].map(|bits| pkru >> (2 * key) & bits == 0);
            assert!((0..16).all(|key| allows(pkru, key) == allows(twin, key)), "{pkru:#x}");
            // What follows it in a trampoline: a WRPKRU or a long JNE, or else a short JNE.
            for next in [0x0f, 0x75] {
                let code = [&twin.to_le_bytes()[..], &[next, 0x85]].concat();
                assert_eq!(audit::sequence::all(&code).next(), None, "{pkru:#x}");
            }
        }
        assert_ne!(changed, 0);
    }

    #[test]
    fn a_hash_changes_only_where_a_sequence_could_start() {
        assert_eq!(harmless_hash(0x1234_5678), 0x1234_5678);
        assert_eq!(harmless_hash(0x000f_300f), 0x000e_300e);
    }
}
