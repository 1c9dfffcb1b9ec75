//! What passes between the launcher and the monitor for a checkpoint, and what `posix` adds to one.
//!
//! The two share a channel: on `linux` the socket that [`crate::boot::ExtraSetting::Channel`] names, and
//! on `qemu` port [`crate::boot::STDIO_PORT`] of a second virtio console. The launcher asks for a
//! checkpoint with one byte on the channel on `linux`, and with [`REQUEST`] on `qemu`. The monitor
//! answers with frames. For a restore, the launcher sends the contents of the [`Frame::State`]s.
//!
//! Only the image that wrote a state reads it, and a checkpoint holds that image. So the state's
//! layout is free to change. What stays fixed is [`PROTOCOL`].

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::numbered;

/// The version of all that an image and its launcher agree on: this module, [`crate::boot`], and the
/// machine that QEMU is asked for. Raise it for a change that a stored image would not survive, and
/// keep the launcher able to speak each earlier one.
pub const PROTOCOL: u32 = 1;

/// The key of the request on `qemu`. The value is empty.
pub const REQUEST: &str = "checkpoint";
/// The [`crate::boot::report::CAUSE`] of a run that has ended at [`Verdict::Stop`].
pub const CAUSE: &str = "checkpoint";

pub const MAX_FRAME_BYTES: usize = 1 << 20;

numbered! {
    /// What the monitor sends. Each starts with two 32-bit words: its kind, and how many bytes follow.
    pub enum Frame {
        State = 1,
        /// On `linux`, a [`Probe`], which the launcher answers with [`Pages`].
        Probe = 2,
        /// The state is whole. The system stands still until it gets a [`Verdict`], as one byte.
        End = 3,
        /// Text that says why there is no checkpoint. The system goes on.
        Refusal = 4,
    }
}

numbered! {
    pub enum Verdict {
        Continue = 1,
        Stop = 2,
    }
}

/// Asks which pages of a range one of the guest's host processes has copies of its own of. Only
/// `/proc` tells a page that is swapped out from one never touched, and the monitor cannot open it.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Probe {
    /// Zero stands for the first.
    pub process: u64,
    pub start: u64,
    pub end: u64,
}

#[derive(Clone, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Pages {
    /// No page before this address is one. It is the range's end if none is.
    pub start: u64,
    /// A bit for each page from there on, the lowest first.
    pub bits: [u8; Self::COUNT / 8],
}

impl Pages {
    pub const COUNT: usize = 4096;
}

/// A mapping of the application's, as `posix` lists it for the monitor.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Area {
    pub space: u64,
    pub start: u64,
    pub end: u64,
    /// The bits of a [`crate::call::Protection`].
    pub protection: u64,
    /// The memory object that it shows from `offset` on, or [`crate::plan::NONE`].
    pub object: u64,
    pub offset: u64,
}
