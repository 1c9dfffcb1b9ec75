//! What the launcher tells an image, and what the image reports back.
//!
//! Every stream here is a run of records, `KEY=VALUE` followed by a NUL byte. A key may repeat.
//!
//! | Stream | `qemu` | `linux` |
//! | --- | --- | --- |
//! | Settings | The PVH module (`-initrd`) | [`SETTINGS_FD`], read to its end |
//! | Standard input and output | Port [`STDIO_PORT`] of a virtio console | Descriptors 0 and 1 |
//! | Standard error and diagnostics | COM1 | Descriptor 2 |
//! | Report | COM2, outwards | [`REPORT_FD`] |
//! | Requests | COM2, inwards | SIGTERM |
//! | Frames | virtio-net | [`TAP_FD`] |
//! | Host folders | A virtio-9p device each, in the order of their PCI addresses | From [`FIRST_FOLDER_FD`] on |
//! | [Checkpoints](crate::checkpoint) | A second virtio console | [`ExtraSetting::Channel`] |
//! | Other VMs | An `ivshmem-doorbell` each, in the order of their PCI addresses | From [`Setting::Links`] on |

use crate::numbered;

pub const SETTINGS_FD: i32 = 3;
pub const REPORT_FD: i32 = 4;
/// A non-blocking TAP device, opened with `IFF_NO_PI | IFF_VNET_HDR` and a 12-byte header.
pub const TAP_FD: i32 = 5;
/// With host folders, the Landlock ruleset that confines the process to them.
pub const RULESET_FD: i32 = 6;
/// The root directory of folder 0. The others follow.
pub const FIRST_FOLDER_FD: i32 = 7;

/// The `nr` of the `virtserialport` that carries standard input and output.
pub const STDIO_PORT: u32 = 1;

/// The I/O port of QEMU's `isa-debug-exit`, which the monitor writes after its report.
pub const EXIT_PORT: u16 = 0xf4;

/// The guest's Ethernet address on `linux`; on `qemu` the device has its own.
pub const TAP_MAC: [u8; 6] = [0x52, 0x54, 0x00, 0xca, 0x15, 0x50];

pub const MAX_SETTINGS_BYTES: usize = 256 << 10;

/// The exit status after a wall violation or a component's crash.
pub const STATUS_FAULT: u8 = 70;
/// The exit status when the machine cannot run the image.
pub const STATUS_REFUSED: u8 = 125;

numbered! {
    /// A value that is given at launch, and so is no part of the image.
    pub enum Setting {
        /// One of the application's arguments. The first is its name.
        Argument,
        /// One `NAME=VALUE` of the application's environment.
        Environment,
        /// `A.B.C.D/PREFIX` or `dhcp`. Absent when the image is given no network device.
        Address,
        Gateway,
        Dns,
        /// Present when system calls are to be logged.
        Trace,
        /// The number of a standard stream that is a terminal.
        Terminal,
        /// On `linux`, the machine's memory in bytes.
        Memory,
        /// On `qemu`, nanoseconds since 1970 at launch, which refine the RTC's whole seconds.
        LaunchTime,
        /// `COMPARTMENT:NANOSECONDS`: crash that compartment at this interval.
        InjectFault,
        /// An order for the gate fuzzer, in an image that has it.
        Fuzz,
        /// A host folder: `ro:GUEST` or `rw:GUEST`. Folders are numbered in this order, from 0.
        Mount,
        /// On `linux`, the first of three descriptors for each of the plan's links: the shared
        /// memory, an eventfd that wakes the peer, and one by which the peer wakes this VM.
        Links,
    }
}

impl Setting {
    pub fn key(self) -> &'static str {
        match self {
            Self::Argument => "argument",
            Self::Environment => "environment",
            Self::Address => "address",
            Self::Gateway => "gateway",
            Self::Dns => "dns",
            Self::Trace => "trace",
            Self::Terminal => "terminal",
            Self::Memory => "memory",
            Self::LaunchTime => "launch-time",
            Self::InjectFault => "inject-fault",
            Self::Fuzz => "fuzz",
            Self::Mount => "mount",
            Self::Links => "links",
        }
    }
}

numbered! {
    /// Like a [`Setting`], which cannot grow because components may match on all of it.
    #[non_exhaustive]
    pub enum ExtraSetting {
        /// On `linux`, the descriptor of the [`meter`].
        Meter = 64,
        /// A symbolic link that the guest starts with: its path, a newline and its target.
        Symlink,
        /// On `linux`, the descriptor of the channel that [`crate::checkpoint`] describes.
        Channel,
        /// Present when that channel brings a saved system to resume.
        Restore,
        /// Present when the host wants the [event log](crate::protected::record).
        EventLog,
    }
}

impl ExtraSetting {
    pub fn key(self) -> &'static str {
        match self {
            Self::Meter => "meter",
            Self::Symlink => "symlink",
            Self::Channel => "channel",
            Self::Restore => "restore",
            Self::EventLog => "event-log",
        }
    }
}

/// The key in the records of a setting of either kind.
#[derive(Clone, Copy)]
pub struct Key(pub &'static str);

impl From<Setting> for Key {
    fn from(setting: Setting) -> Self {
        Self(setting.key())
    }
}

impl From<ExtraSetting> for Key {
    fn from(setting: ExtraSetting) -> Self {
        Self(setting.key())
    }
}

/// On `linux`, how a monitor learns what memory its processes take, which it cannot read in `/proc`.
///
/// The socket keeps message boundaries. A question is a threshold in bytes and then process ids, and
/// the answer is their anonymous memory in bytes, all as native 64-bit words. Below the threshold
/// the answer may count a page once for each process that has it.
pub mod meter {
    pub const MAX_QUESTION_WORDS: usize = 1 + crate::layout::MAX_SPACES;
}

/// Keys of the requests that a launcher sends on `qemu`.
pub mod request {
    /// Send the application SIGTERM. The value is empty.
    pub const TERMINATE: &str = "terminate";
    /// Standard input ends after this many bytes in all.
    pub const INPUT_END: &str = "input-end";
    /// The monotonic clock began this many nanoseconds after 1970. Sent in answer to `ready`, as
    /// `launch-time` is early by however long QEMU took to start.
    pub const BOOT_TIME: &str = "boot-time";
}

/// Keys of the report that the monitor writes as a run ends. Numbers are decimal.
pub mod report {
    /// Written once at boot, with the monotonic time in nanoseconds: the monitor now takes requests.
    pub const READY: &str = "ready";
    /// `exit`, `signal`, `fault`, `panic`, `out-of-memory` or `refused`.
    pub const CAUSE: &str = "cause";
    /// The compartment that faulted or ended the run, or `monitor`. `A or B` if it is one of those.
    pub const COMPARTMENT: &str = "compartment";
    /// One line for people. The monitor has already written it to standard error.
    pub const MESSAGE: &str = "message";
    pub const THREAD: &str = "thread";
    /// Of a fault: `key`, `stack-overflow`, `memory`, `instruction`, `gate`, `monitor-call`,
    /// `timeout`, `injected` or `dma`, whose address is that of a physical page.
    pub const FAULT: &str = "fault";
    /// Of a fault on memory: `read`, `write` or `execute`.
    pub const ACCESS: &str = "access";
    pub const ADDRESS: &str = "address";
    /// Who owns the address, if anyone does.
    pub const OWNER: &str = "owner";
    /// What the owner keeps there: `code`, `statics`, `heap`, `stack` and so on.
    pub const REGION: &str = "region";
    /// The address of the instruction that faulted.
    pub const INSTRUCTION: &str = "instruction";
    /// Of a fault or a panic, innermost first: the instruction, then each return address.
    pub const FRAME: &str = "frame";
    /// Ends the records of a fault after which the run goes on: the compartment that was restarted.
    pub const RESTARTED: &str = "restarted";
    /// Ends the records of a fault that cost the application one of its processes. The value is empty.
    pub const PROCESS_ENDED: &str = "process-ended";
    /// The number of a VM that has overrun its `call-timeout`, and that this one now takes for dead.
    pub const OVERRUN: &str = "overrun";
    /// With `--stats`, for each gate in use: `CALLER CALLEE GATE COUNT`.
    pub const CROSSINGS: &str = "crossings";
    /// In the place of `GATE`, it says that `COUNT` is the bytes that were copied across the edge.
    pub const COPIED: &str = "(bytes)";
    /// With `--stats`, for each compartment, in bytes: `NAME LIVE PEAK LIMIT`.
    pub const HEAP: &str = "heap";
    /// The run's exit status. Always the last record.
    pub const STATUS: &str = "status";
}

/// The keys and values in `stream`. Bytes after the last NUL are an unfinished record, and skipped.
pub fn records(stream: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    stream.split_inclusive(|&byte| byte == 0).filter_map(|record| {
        let record = record.strip_suffix(&[0])?;
        let equals = record.iter().position(|&byte| byte == b'=')?;
        Some((&record[..equals], &record[equals + 1..]))
    })
}

#[cfg(test)]
mod tests {
    use super::records;

    #[test]
    fn values_keep_their_equals_signs_and_an_unfinished_record_is_skipped() {
        let mut records = records(b"environment=A=b\0argument=\0status=7");
        assert_eq!(records.next(), Some((&b"environment"[..], &b"A=b"[..])));
        assert_eq!(records.next(), Some((&b"argument"[..], &b""[..])));
        assert_eq!(records.next(), None);
    }
}
