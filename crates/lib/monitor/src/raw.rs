//! The symbols that the build binds for each compartment.

use abi::call::{Call, Error};
use abi::plan::{Compartment, Plan};
use abi::public::Public;

#[cfg(caisson)]
unsafe extern "C" {
    #[link_name = "caisson.monitor"]
    fn enter(call: u64, a: u64, b: u64, c: u64, d: u64, e: u64) -> i64;
    #[link_name = "caisson.self"]
    safe static OWN: Compartment;
    #[link_name = "caisson.plan"]
    safe static PLAN: Plan;
    #[link_name = "caisson.public"]
    safe static PUBLIC: Public;
}

#[cfg(not(caisson))]
unsafe fn enter(_: u64, _: u64, _: u64, _: u64, _: u64, _: u64) -> i64 {
    -(Error::Absent as i64)
}

#[cfg(not(caisson))]
// SAFETY: the page holds only atomic integers, for which zero is valid.
static PUBLIC: Public = unsafe { core::mem::zeroed() };

/// The calling compartment's row of the plan. `None` in a host test.
#[inline]
pub fn compartment() -> Option<&'static Compartment> {
    cfg_select! {
        caisson => Some(&OWN),
        _ => None,
    }
}

/// The image's plan. `None` in a host test.
#[inline]
pub fn plan() -> Option<&'static Plan> {
    cfg_select! {
        caisson => Some(&PLAN),
        _ => None,
    }
}

#[inline]
pub(crate) fn public() -> &'static Public {
    &PUBLIC
}

#[inline]
pub(crate) fn call<const N: usize>(call: Call, arguments: [u64; N]) -> Result<usize, Error> {
    let [a, b, c, d, e] = core::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    // SAFETY: each wrapper in this crate passes only addresses of memory that it has borrowed.
    let result = unsafe { enter(call as u64, a, b, c, d, e) };
    usize::try_from(result)
        .map_err(|_| Error::from_number(result.unsigned_abs()).unwrap_or(Error::Invalid))
}

/// Makes a call that returns only if it is refused.
pub(crate) fn diverge<const N: usize>(number: Call, arguments: [u64; N]) -> ! {
    let refusal = call(number, arguments);
    panic!("the monitor refused {number:?}: {refusal:?}")
}
