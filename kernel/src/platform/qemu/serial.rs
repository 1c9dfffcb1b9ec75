//! COM1 carries diagnostics. COM2 carries the report out and the launcher's requests in.

use abi::boot::{records, request};
use spin::Mutex;
use uart_16550::backend::PioBackend;
use uart_16550::spec::registers::{FifoTriggerLevel, IER, LSR};
use uart_16550::{BaudRate, Config, Uart16550};

use super::interrupts::vector;
use super::{apic, virtio};

pub const DIAGNOSTICS_PORT: u16 = 0x3f8;
pub const REPORT_PORT: u16 = 0x2f8;
const REPORT_LINE: u32 = 3;

/// The longest request, with its NUL. Longer ones are dropped.
const MAX_REQUEST_BYTES: usize = 64;

/// The request that is arriving.
struct Request {
    bytes: [u8; MAX_REQUEST_BYTES],
    length: usize,
}

static REQUEST: Mutex<Request> = Mutex::new(Request { bytes: [0; MAX_REQUEST_BYTES], length: 0 });

/// A driver is made for each use, so that a fault can be reported whatever it interrupted.
fn uart(port: u16) -> Uart16550<PioBackend> {
    // SAFETY: both ports are a PC's serial ports, which cannot reach memory.
    unsafe { Uart16550::new_port(port) }.expect("a serial port's registers fit the I/O space")
}

pub fn init() {
    for port in [DIAGNOSTICS_PORT, REPORT_PORT] {
        // An absent port discards what it is sent, which is all that can be done with it.
        let _ = uart(port).init(Config {
            baud_rate: BaudRate::Baud115200,
            // QEMU passes on only this many bytes at a time. Fewer interrupt after a short pause.
            fifo_trigger_level: Some(FifoTriggerLevel::Fourteen),
            ..Config::DEFAULT
        });
    }
}

/// Starts taking the launcher's requests.
pub fn listen() {
    let mut uart = uart(REPORT_PORT);
    if uart.check_present() {
        apic::route(REPORT_LINE, vector::REQUEST);
        uart.enable_interrupts(IER::DATA_READY);
    }
}

pub fn write_diagnostics(bytes: &[u8]) {
    uart(DIAGNOSTICS_PORT).send_bytes_exact(bytes);
}

pub fn write_report(bytes: &[u8]) {
    uart(REPORT_PORT).send_bytes_exact(bytes);
}

/// Waits until the host has every byte written.
pub fn drain() {
    for port in [DIAGNOSTICS_PORT, REPORT_PORT] {
        while !uart(port).lsr().contains(LSR::TRANSMITTER_EMPTY) {
            core::hint::spin_loop();
        }
    }
}

/// Empties the receiver, which lowers the interrupt line for its next edge.
pub fn serve_requests() {
    let Request { bytes, length } = &mut *REQUEST.lock();
    while let Ok(byte) = uart(REPORT_PORT).try_receive_byte() {
        if let Some(slot) = bytes.get_mut(*length) {
            *slot = byte;
            *length += 1;
        }
        if byte == 0 {
            records(&bytes[..*length]).for_each(|(key, value)| serve(key, value));
            *length = 0;
        }
    }
}

fn serve(key: &[u8], value: &[u8]) {
    let number = str::from_utf8(value).ok().and_then(|text| text.parse().ok());
    if key == request::TERMINATE.as_bytes() {
        crate::events::terminate();
    } else if key == abi::checkpoint::REQUEST.as_bytes() {
        crate::checkpoint::request();
    } else if key == request::INPUT_END.as_bytes()
        && let Some(total_bytes) = number
    {
        virtio::console::end_input_at(total_bytes);
    } else if key == request::BOOT_TIME.as_bytes()
        && let Some(boot_time_ns) = number
    {
        super::clocks::note_boot_time(boot_time_ns);
    }
}
