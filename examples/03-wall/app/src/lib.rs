//! Uses a component's gate, and then reaches past it.

#![no_std]

pub fn main() -> i32 {
    console::println!("is the PIN 1234? {:?}", vault::is_pin(1234));

    let Ok(address) = vault::leak_address() else { return 1 };
    // SAFETY: an aligned `u32` is there. Whether this compartment may read it is up to the profile.
    let pin = unsafe { (address as *const u32).read_volatile() };
    console::println!("stole the PIN: {pin}");
    0
}
