//! Runs the case that each argument names, here or in `archive`, and prints what comes of it.

#![no_std]

use abi::plan::{MONITOR_KEY, RegionKind};
use monitor::Setting;
use monitor::protected::{Descriptor, Policy};

monitor::declare!(static OWN: u64 = Policy::Any);

pub fn main() -> i32 {
    let (mut buffer, mut last) = ([0; 64], 0);
    for index in 1.. {
        let Ok(length) = monitor::setting(Setting::Argument, index, &mut buffer) else { break };
        let case = str::from_utf8(&buffer[..length]).unwrap();
        match case {
            "write-own" => console::println!("{:?}", OWN.region().write(0, &[1])),
            "write-theirs" => {
                let theirs = Descriptor(last);
                console::println!("{:?} {:?}", theirs.write(0, &[1]), theirs.free());
            }
            "read-theirs" => {
                // SAFETY: it is mapped, so the read either succeeds or faults.
                let byte = unsafe { (last as *const u8).read_volatile() };
                console::println!("{byte}");
            }
            "probe" => console::println!("{:?}", [0, 1].map(|at| archive::probe(last, at))),
            "forge-here" => console::println!("{}", archive::forge()),
            "store-log" => store_in_log(),
            "wait" => wait_for_restore(),
            "spin" => loop {
                core::hint::spin_loop();
            },
            _ if let Ok(address) = case.parse::<usize>() => {
                // SAFETY: it is not safe. The test gives the middle of a trampoline.
                unsafe { core::mem::transmute::<usize, extern "C" fn(u64, u64)>(address)(0, 0) }
            }
            _ => match archive::attempt(case) {
                Ok(value) if ["address", "descriptor", "fill"].contains(&case) => last = value,
                outcome => console::println!("{outcome:?}"),
            },
        }
    }
    0
}

fn store_in_log() {
    let mut regions = monitor::plan().unwrap().regions.iter();
    let log = regions.find(|it| it.kind == RegionKind::Protected && it.key == MONITOR_KEY);
    // SAFETY: it faults.
    unsafe { (log.unwrap().span.start as *mut u8).write_volatile(0) };
}

fn wait_for_restore() {
    console::println!("waiting");
    while monitor::checkpoint::restores() == 0 {
        sched::wait(sched::Bells::NONE, monitor::now_ns() + 20_000_000).unwrap();
    }
}
