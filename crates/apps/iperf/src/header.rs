//! What a client asks for in its first bytes, as laid out in iperf 2.1's `include/payloads.h`.

/// The header as far as its second set of flags.
pub const BYTES: usize = 34;
const UPPER_FLAGS_OFFSET: usize = 32;

const CONNECT_BACK: u32 = 0x8000_0000;
const EXTENDED: u32 = 0x4000_0000;
const HAS_KEY: u32 = 0x1000_0000;
const VERSION_2: u32 = 0x0400_0000;
const WANTS_VERSION: u32 = 0x0200_0000;
const BOUNCE_BACK: u32 = 0x0080_0000;
const LENGTH: u32 = 0x0001_fffe;
const AT_ONCE: u32 = 1;
/// First bytes with any other bit set are data, such as the digits that `iperf -C` sends.
const TCP_FLAGS: u32 =
    CONNECT_BACK | EXTENDED | HAS_KEY | VERSION_2 | WANTS_VERSION | LENGTH | AT_ONCE;

const REVERSE: u16 = 0x0400;
const FULL_DUPLEX: u16 = 0x0800;

/// The client's option, if it asks the server to do more than receive.
pub fn unserved_mode(header: &[u8; BYTES]) -> Option<&'static str> {
    let flags = u32::from_be_bytes(*header.first_chunk()?);
    let upper_flags = u16::from_be_bytes(*header[UPPER_FLAGS_OFFSET..].first_chunk()?);
    let has = |wanted| flags & wanted == wanted;
    match () {
        () if flags == BOUNCE_BACK => Some("--bounceback"),
        () if flags & !TCP_FLAGS != 0 => None,
        () if has(EXTENDED | VERSION_2) && upper_flags & FULL_DUPLEX != 0 => Some("--full-duplex"),
        () if has(EXTENDED | VERSION_2) && upper_flags & REVERSE != 0 => Some("--reverse"),
        () if has(CONNECT_BACK | AT_ONCE) => Some("--dualtest"),
        () if has(CONNECT_BACK) => Some("--tradeoff"),
        () if has(EXTENDED | WANTS_VERSION) => Some("--peer-detect"),
        () => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flags_that_iperf_2_1_8_sends_name_their_option() {
        for (flags, upper_flags, mode) in [
            (0x4001_0078_u32, 0_u16, None),
            (0x4001_00a0, 0x0010, None),
            (0x5001_007c, 0, None),
            (0x3031_3233, 0x3233, None),
            (0x4401_0078, 0x0400, Some("--reverse")),
            (0x4401_0078, 0x0800, Some("--full-duplex")),
            (0x4601_0078, 0, Some("--peer-detect")),
            (0xc001_0079, 0, Some("--dualtest")),
            (0xc001_0078, 0, Some("--tradeoff")),
            (0x0080_0000, 0xffff, Some("--bounceback")),
        ] {
            let mut header = [0; BYTES];
            header[..4].copy_from_slice(&flags.to_be_bytes());
            header[UPPER_FLAGS_OFFSET..].copy_from_slice(&upper_flags.to_be_bytes());
            assert_eq!(unserved_mode(&header), mode, "{flags:#x}");
        }
    }

    #[test]
    fn other_programs_bytes_are_data() {
        for byte in [0, b'D', 0xff] {
            assert_eq!(unserved_mode(&[byte; BYTES]), None);
        }
    }
}
