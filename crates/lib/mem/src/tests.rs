//! The image's own routines, against the host's.

extern crate std;

use core::ffi::c_int;
use std::vec::Vec;

unsafe extern "C" {
    fn caisson_memmove(to: *mut u8, from: *const u8, bytes: usize) -> *mut u8;
    fn caisson_memset(to: *mut u8, byte: c_int, bytes: usize) -> *mut u8;
    fn caisson_memcmp(left: *const u8, right: *const u8, bytes: usize) -> c_int;
    fn caisson_strlen(text: *const u8) -> usize;
    fn caisson_strchr(text: *const u8, byte: c_int) -> *const u8;
    fn caisson_strchrnul(text: *const u8, byte: c_int) -> *const u8;
    fn caisson_memchr(start: *const u8, byte: c_int, bytes: usize) -> *const u8;
    fn caisson_strcasecmp(left: *const u8, right: *const u8) -> c_int;
    fn caisson_strncasecmp(left: *const u8, right: *const u8, bytes: usize) -> c_int;
}

/// Past every branch on size, and several rounds into each loop.
const SMALL_BYTES: usize = 330;
const LINE_BYTES: usize = 64;
const PAGE_BYTES: usize = 4096;

/// Bytes with no zero among them, and no period that a wrong offset could hide in.
fn pattern(bytes: usize) -> Vec<u8> {
    (0..bytes).map(|index| ((index * 7 + index / 251) % 255 + 1) as u8).collect()
}

fn check_move(original: &[u8], to: usize, from: usize, bytes: usize) {
    let (mut actual, mut expected) = (original.to_vec(), original.to_vec());
    expected.copy_within(from..from + bytes, to);
    let base = actual.as_mut_ptr();
    // SAFETY: `copy_within` has checked both ranges.
    unsafe { assert_eq!(caisson_memmove(base.add(to), base.add(from), bytes), base.add(to)) };
    assert!(actual == expected, "{bytes} bytes from {from} to {to}");
}

fn check_compare(left: &[u8], right: &[u8]) {
    assert_eq!(left.len(), right.len());
    // SAFETY: both slices are that long.
    let result = unsafe { caisson_memcmp(left.as_ptr(), right.as_ptr(), left.len()) };
    assert_eq!(result.cmp(&0), left.cmp(right), "{left:?} against {right:?}");
}

#[test]
fn moves_every_small_size_at_every_alignment_and_overlap() {
    for bytes in 0..=SMALL_BYTES {
        let original = pattern(3 * bytes + LINE_BYTES + 2);
        for to in bytes + 1..bytes + 1 + LINE_BYTES {
            for from in to - bytes - 1..=to + bytes + 1 {
                check_move(&original, to, from, bytes);
            }
        }
    }
}

#[test]
fn moves_large_blocks() {
    let original = pattern(200_000);
    for bytes in [4095, 4096, 65_537] {
        for distance in [0, 1, 63, 64, 65, bytes - 1, bytes, 100_003] {
            check_move(&original, 5, 5 + distance, bytes);
            check_move(&original, 5 + distance, 5, bytes);
        }
    }
}

#[test]
fn fills_with_the_low_byte_and_no_further() {
    for bytes in (0..=SMALL_BYTES).chain([4096, 65_537]) {
        let original = pattern(bytes + 2 * LINE_BYTES);
        for offset in 0..LINE_BYTES {
            for value in [0, 0x1a5, -1] {
                let (mut actual, mut expected) = (original.clone(), original.clone());
                expected[offset..][..bytes].fill(value as u8);
                let to = actual[offset..].as_mut_ptr();
                // SAFETY: `fill` has checked the range.
                assert_eq!(unsafe { caisson_memset(to, value, bytes) }, to);
                assert!(actual == expected, "{bytes} bytes at {offset}");
            }
        }
    }
}

#[test]
fn the_first_difference_decides_as_unsigned() {
    for bytes in 0..=100 {
        for offset in 0..16 {
            let left = pattern(bytes);
            let mut padded = [&[0; 16][..offset], &left].concat();
            let right = &mut padded[offset..];
            check_compare(&left, right);
            // Going backwards leaves later differences in place, which must not count.
            for index in (0..bytes).rev() {
                for flip in [0x01, 0x81] {
                    right[index] ^= flip;
                    check_compare(&left, right);
                    check_compare(right, &left);
                }
            }
            for index in 0..bytes {
                right.copy_from_slice(&left);
                right[index] ^= 0x80;
                check_compare(&left, right);
            }
        }
    }
}

#[test]
fn measures_strings_between_other_zeros() {
    for bytes in 0..=SMALL_BYTES {
        for offset in 0..32 {
            let text = [&[0; 32][..offset], &pattern(bytes), b"\0after\0"].concat();
            // SAFETY: the text ends in a zero.
            assert_eq!(unsafe { caisson_strlen(text[offset..].as_ptr()) }, bytes);
        }
    }
}

#[test]
fn searches_find_what_the_hosts_do() {
    for (bytes, offset) in (0..70).flat_map(|bytes| (0..32).map(move |offset| (bytes, offset))) {
        let text = [&b"x\0".repeat(16)[..offset], &pattern(bytes), b"\0x\0"].concat();
        let start = text[offset..].as_ptr();
        for byte in text.iter().map(|&byte| c_int::from(byte)).chain([0x100, -1]) {
            // SAFETY: the text is that long, and ends in a zero.
            unsafe {
                assert_eq!(caisson_strchr(start, byte), libc::strchr(start.cast(), byte).cast());
                let expected = libc::strchrnul(start.cast(), byte).cast();
                assert_eq!(caisson_strchrnul(start, byte), expected);
                let expected = libc::memchr(start.cast(), byte, bytes).cast();
                assert_eq!(caisson_memchr(start, byte, bytes), expected);
                assert_eq!(caisson_memchr(start, 0, usize::MAX), start.add(bytes));
            }
        }
    }
}

#[test]
fn only_the_case_of_ascii_letters_is_ignored() {
    for (one, other) in (0..=255).flat_map(|one| (0..=255).map(move |other| (one, other))) {
        let (left, right) = ([b'a', one, 0, 1], [b'A', other, 0, 2]);
        let expected = one.to_ascii_lowercase().cmp(&other.to_ascii_lowercase());
        // SAFETY: both have a zero.
        unsafe {
            assert_eq!(caisson_strcasecmp(left.as_ptr(), right.as_ptr()).cmp(&0), expected);
            for bytes in 0..5 {
                let result = caisson_strncasecmp(left.as_ptr(), right.as_ptr(), bytes);
                assert!(if bytes < 2 { result == 0 } else { result.cmp(&0) == expected });
            }
        }
    }
}

#[test]
fn nothing_touches_a_neighbouring_page() {
    // SAFETY: every range lies in the middle page of a new mapping, whose neighbours would fault.
    unsafe {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        let mapping = libc::mmap(core::ptr::null_mut(), 3 * PAGE_BYTES, 0, flags, -1, 0);
        assert_ne!(mapping, libc::MAP_FAILED);
        let page = mapping.cast::<u8>().add(PAGE_BYTES);
        assert_eq!(libc::mprotect(page.cast(), PAGE_BYTES, libc::PROT_READ | libc::PROT_WRITE), 0);
        for bytes in 0..=SMALL_BYTES {
            let last = page.add(PAGE_BYTES - bytes);
            for (one, other) in [(page, last), (last, page)] {
                caisson_memset(one, 1, bytes);
                caisson_memmove(other, one, bytes);
                assert_eq!(caisson_memcmp(one, other, bytes), 0);
                assert!(caisson_memchr(one, 2, bytes).is_null());
                if let Some(length) = bytes.checked_sub(1) {
                    one.add(length).write(0);
                    assert_eq!(caisson_strlen(one), length);
                    assert!(caisson_strchr(one, 2).is_null());
                }
            }
        }
        assert_eq!(libc::munmap(mapping, 3 * PAGE_BYTES), 0);
    }
}
