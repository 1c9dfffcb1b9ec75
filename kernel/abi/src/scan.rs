//! Finds the bytes of instructions that can change PKRU, at any alignment.

/// An instruction with which ring 3 can load PKRU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyWrite {
    Wrpkru,
    Xrstor,
}

/// The offset of each in `code` (Intel SDM volume 2: `0F 01 EF`, and `0F AE /5` with a memory operand).
pub fn key_writes(code: &[u8]) -> impl Iterator<Item = (usize, KeyWrite)> {
    // The last byte is opaque so that the compiler cannot put a WRPKRU in the code that looks for one.
    code.array_windows().enumerate().filter_map(|(offset, bytes)| match *bytes {
        [0x0f, 0x01, last] if last == core::hint::black_box(0xef) => {
            Some((offset, KeyWrite::Wrpkru))
        }
        [0x0f, 0xae, modrm] if modrm >> 3 & 7 == 5 && modrm >> 6 != 3 => {
            Some((offset, KeyWrite::Xrstor))
        }
        _ => None,
    })
}
