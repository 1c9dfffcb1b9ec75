//! Enumerates a profile's configurations, orders them by safety, and searches them for an answer.
//!
//! Nothing here does I/O. A [`Space`] holds the configurations, [`search`] has a [`Lab`] measure
//! those that matter, and a [`Report`] shows what came of it.
#![forbid(unsafe_code)]

mod html;
pub mod journal;
mod order;
mod parts;
mod plot;
mod question;
mod ready;
mod report;
mod search;
mod space;
mod statistics;

pub use order::Safety;
pub use parts::{Part, Scope};
pub use question::{Budget, HardeningSet, MECHANISMS, Requirement, mechanism};
pub use ready::profile_text;
pub use report::{Report, Row, Setting};
pub use search::{CONFIRMING_STARTS, Finding, Lab, Outcome, Question, Stage, Verdict, search};
use sha2::{Digest, Sha256};
pub use space::{BASELINE, Configuration, Space};
pub use statistics::Estimate;

/// A name for some bytes, in hexadecimal.
pub fn digest(bytes: impl AsRef<[u8]>) -> String {
    format!("{:.32x}", Sha256::digest(bytes))
}
