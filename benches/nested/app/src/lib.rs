//! Prints one sample of each case, as the case, its calls and their cycles.

#![no_std]
#![forbid(unsafe_code)]

pub fn main() -> i32 {
    let sample =
        || Ok::<_, gates::Fault>([knocker::time_null_calls()?, timing::cycles(knocker::step)?]);
    // The first pass has the emulator translate the code.
    match sample().and_then(|_| sample()) {
        Ok([monitor, gate]) => {
            console::println!("monitor {0} {monitor}\ngate {0} {gate}", timing::CALLS);
            0
        }
        Err(fault) => {
            console::eprintln!("nested: a call failed: {fault}");
            1
        }
    }
}
