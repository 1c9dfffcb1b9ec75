//! Saves and restores protected memory, its policies' state and the event log. Needs all keys.

use abi::call::Error;
use abi::layout::PAGE_BYTES;
use zerocopy::IntoBytes;

use super::save::{PAGE, page_at};
use super::stream::{Reader, Writer};
use crate::event_log::{self, LOG};
use crate::platform::{Machine, ProtectedMemory};
use crate::protected::HOLDINGS;

pub fn save(writer: &mut Writer) {
    for holding in HOLDINGS.lock().iter() {
        writer.put(&(holding.allocations, holding.regions.len()));
        holding.regions.iter().for_each(|region| writer.put(region));
        holding.written.words.as_bytes().chunks(PAGE).for_each(|part| writer.put(part));
        for address in holding.area.span.range().step_by(PAGE) {
            // SAFETY: protected memory is readable from boot, and no compartment is running.
            let page = unsafe { page_at(address) };
            let is_used = page.iter().any(|&byte| byte != 0);
            writer.put(&is_used);
            writer.put(if is_used { &page[..] } else { &[] });
        }
    }
    // What this run's host wants is its own, and is not given to the next as well.
    event_log::drain();
    let log = LOG.lock();
    writer.put(&log.counts);
    log.memory[..log.counts.bytes].chunks(PAGE).for_each(|part| writer.put(part));
}

/// # Safety
///
/// What [`save`] wrote in this image must come next. `scratch` is a page.
pub unsafe fn restore(reader: &mut Reader, scratch: &mut [u8]) -> Result<(), Error> {
    // SAFETY: each value is read as it was written, and a region points at nothing but constants.
    unsafe {
        for holding in HOLDINGS.lock().iter_mut() {
            let count: usize;
            (holding.allocations, count) = reader.get::<(u64, usize)>();
            holding.regions.clear();
            holding.regions.extend((0..count).map(|_| reader.get::<crate::protected::Region>()));
            let bits = holding.written.words.as_mut_bytes();
            reader.fill(bits.as_mut_ptr(), bits.len());
            for address in holding.area.span.range().step_by(PAGE_BYTES as usize) {
                if reader.get() {
                    reader.fill(scratch.as_mut_ptr(), PAGE);
                    Machine::store(address, scratch)?;
                }
            }
        }
        let log = &mut *LOG.lock();
        log.counts = reader.get();
        let held = &mut log.memory[..log.counts.bytes];
        reader.fill(held.as_mut_ptr(), held.len());
    }
    Ok(())
}
