//! The least that any gate made of protection keys could do: two bare WRPKRU and a call.

use core::arch::asm;

use gates::Fault;

/// The lower of each key's two bits in PKRU (Intel SDM volume 3, section 4.6.2).
const ACCESS_DISABLED_BITS: u32 = 0x5555_5555;

/// Times the pair. Its copy of the loop is the only code outside a gate that holds a WRPKRU.
pub fn time() -> Result<u64, Fault> {
    let own = read_keys();
    // The write-disable bit of a key that is closed anyway: a different value, with the same rights.
    let closed_bit = (own & ACCESS_DISABLED_BITS).checked_ilog2().ok_or(Fault::Invalid)?;
    let other = own ^ (2 << closed_bit);
    timing::cycles(move |count| {
        // SAFETY: both values give the rights that this compartment already has.
        unsafe {
            write_keys(other);
            let result = crate::call_function(count);
            write_keys(own);
            result
        }
    })
}

fn read_keys() -> u32 {
    let keys;
    // SAFETY: this changes only its operands, and an image with walls boots only where there are keys.
    unsafe { asm!("rdpkru", out("eax") keys, in("ecx") 0, out("edx") _, options(nomem, nostack)) };
    keys
}

/// # Safety
///
/// `keys` must leave open all the memory that the caller goes on to use.
#[inline(always)]
unsafe fn write_keys(keys: u32) {
    // SAFETY: the caller vouches for the value.
    unsafe { asm!("wrpkru", in("eax") keys, in("ecx") 0, in("edx") 0, options(nostack)) };
}
