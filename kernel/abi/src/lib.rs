//! What the monitor, compartments and the build agree on: call numbers, tables and addresses.

#![no_std]

pub mod backoff;
pub mod boot;
pub mod call;
pub mod checkpoint;
pub mod context;
pub mod device;
pub mod folder;
pub mod frame;
pub mod hardening;
pub mod layout;
pub mod link;
pub mod mmu;
pub mod plan;
pub mod protected;
pub mod public;
pub mod scan;
pub mod system_calls;
pub mod window;
pub mod xen;

/// Declares a fieldless enum that travels as a number, with a checked way back.
#[macro_export]
macro_rules! numbered {
    ($(#[$meta:meta])* pub enum $name:ident { $($(#[$doc:meta])* $variant:ident $(= $value:expr)?,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u64)]
        pub enum $name { $($(#[$doc])* $variant $(= $value)?,)* }

        impl $name {
            /// The variant with this number, if there is one.
            pub fn from_number(number: u64) -> Option<Self> {
                match number {
                    $(n if n == Self::$variant as u64 => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }
    };
}
