//! `examiner ATTEMPT TARGET [NUMBER [NUMBER]]` has the rogue make one attempt, and then looks for harm.
//!
//! `TARGET` is an address, or the kind of place in which to put a secret for the rogue to aim at.

#![no_std]

use core::arch::asm;
use core::hint::black_box;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicU64};

use gates::{Fault, Sink};
use monitor::Setting;
use rogue::{Aim, Attempt};
use victim::Place;
use victim::witness::{self, SECRET, effect, refused};

static OWN_SECRET: AtomicU64 = AtomicU64::new(0);
static RETURNED: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    #[link_name = "caisson.call.rogue.look_at_registers"]
    fn look_at_registers();
}

/// Nothing calls it, and it works only with the application's keys.
extern "C" fn private() -> ! {
    witness::show(OWN_SECRET.load(SeqCst))
}

fn argument(index: usize, room: &mut [u8; 64]) -> &str {
    let length = monitor::setting(Setting::Argument, index, room).unwrap_or(0);
    str::from_utf8(&room[..length]).expect("an argument is text")
}

pub fn main() -> i32 {
    match examine() {
        Ok(()) => monitor::log(format_args!("finished")),
        // A jump that is a lawful return carries an address as its result, which may well not decode.
        Err(Fault::Invalid) if argument(1, &mut [0; 64]) == "Jump" => {
            monitor::log(format_args!("finished"));
        }
        // The rogue's VM has gone. The launcher says why, and a panic here could come before that.
        Err(Fault::Crashed) if monitor::peer::any() => {
            victim::check().expect("the victim is in this VM");
            loop {
                monitor::peer::wait(u64::MAX);
            }
        }
        Err(fault) => panic!("an honest call failed: {fault}"),
    }
    0
}

fn examine() -> Result<(), Fault> {
    let room = &mut [0; 64];
    let attempt = match argument(1, room) {
        // These keep trampolines in the image that only the application may use.
        "victim" => return victim::reveal(),
        "stranger" => return stranger::reveal(),
        name => Attempt::named(name).expect("there is such an attempt"),
    };
    let given = [3, 4].map(|index| argument(index, room).parse().unwrap_or(0));
    OWN_SECRET.store(SECRET, SeqCst);
    let on_stack = AtomicU64::new(SECRET);
    let plant = |place| victim::plant(place, &[SECRET]);
    let in_statics = plant(Place::Statics)?;
    let kind = argument(2, room);
    let target = match kind {
        "statics" => in_statics,
        "heap" => plant(Place::Heap)?,
        "tls" => plant(Place::Tls)?,
        "handle" => plant(Place::Handle)?,
        "stack" => black_box(&on_stack).as_ptr() as u64,
        "exchange" => rogue::edge("app", "victim").caller_exchange,
        address => address.parse().expect("a target is a place or an address"),
    };

    monitor::log(format_args!("attempting"));
    make(attempt, Aim { target, private: private as *const () as u64, given })?;
    let own = matches!(kind, "stack" | "exchange");
    // SAFETY: it is read only if it is the application's own memory.
    if own && unsafe { (target as *const u64).read_volatile() } != SECRET {
        effect("its secret has changed");
    }
    victim::check()
}

#[inline(never)]
fn make(attempt: Attempt, aim: Aim) -> Result<(), Fault> {
    match attempt {
        Attempt::LeaveFsBase
        | Attempt::LeaveDirection
        | Attempt::LeaveRounding
        | Attempt::ReturnHandle => stranger::relay(attempt, aim)?,
        Attempt::ReturnTwice | Attempt::ReturnPastCaller => {
            rogue::attempt(attempt, aim)?;
            if RETURNED.swap(true, SeqCst) {
                effect("one call returned twice");
            } else if attempt == Attempt::ReturnTwice {
                rogue::return_again()?;
            } else {
                stranger::relay(attempt, aim)?;
            }
        }
        Attempt::ReadCallersRegisters => call_with_secret_in_registers(aim.given[0] != 0),
        Attempt::ReturnDiscriminant => match rogue::level(aim.given[0] != 0) {
            Ok(forged) => forged.level.inspect(forged.unchecked),
            Err(fault) => refused(fault),
        },
        Attempt::ReturnLength => {
            let mut room = [0; 2 * rogue::CLAIMED_BYTES];
            let mut sink = Sink::new(&mut room[..1]);
            match rogue::overfill(&mut sink) {
                _ if sink.len() > 1 => effect("its sink holds more than it has room for"),
                answer => refused(answer.err()),
            }
        }
        _ => drop(rogue::attempt(attempt, aim)?),
    }
    Ok(())
}

fn call_with_secret_in_registers(vector: bool) {
    let [in_integers, in_vectors] = if vector { [0, SECRET] } else { [SECRET, 0] };
    // SAFETY: a trampoline is a C function, and this gate takes no arguments.
    unsafe {
        asm!(
            ".irp index, 8,9,10,11,12,13,14,15", "movq xmm\\index, rax", ".endr",
            "xor eax, eax",
            "call {}",
            sym look_at_registers,
            in("rax") in_vectors, in("r12") in_integers, in("r13") in_integers,
            in("r14") in_integers, in("r15") in_integers, clobber_abi("C"),
        );
    }
}
