//! The values that a profile spells as one of a few words.

use std::fmt;
use std::str::FromStr;

use serde::Serialize;

use crate::{Error, words};

/// An enum that a profile spells as one of a few words.
pub(crate) trait Word: Copy + 'static {
    const WORDS: &[(&str, Self)];
    /// Words of the profile format that this version does not implement.
    const UNSUPPORTED: &[&str];

    fn spellings() -> Vec<&'static str> {
        Self::WORDS.iter().map(|&(spelling, _)| spelling).collect()
    }

    /// Reads `word`, the value of `key`.
    fn from_word(key: &str, word: &str) -> Result<Self, Error> {
        let valid = Self::spellings();
        match Self::WORDS.iter().find(|&&(spelling, _)| spelling == word) {
            Some(&(_, value)) => Ok(value),
            None if Self::UNSUPPORTED.contains(&word) => {
                Err(words::choices(words::unsupported(key, word), &valid))
            }
            None => Err(words::unknown(key, word, &valid)),
        }
    }
}

macro_rules! words {
    (
        $(#[$meta:meta])*
        pub enum $name:ident { $($(#[$variant_meta:meta])* $variant:ident = $word:literal,)* }
        unsupported = $unsupported:expr;
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
        pub enum $name { $($(#[$variant_meta])* #[serde(rename = $word)] $variant,)* }

        impl $name {
            /// Its spelling in a profile.
            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $word,)* }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl Word for $name {
            const WORDS: &[(&str, Self)] = &[$(($word, Self::$variant),)*];
            const UNSUPPORTED: &[&str] = &$unsupported;
        }
    };
}

words! {
    pub enum Platform {
        #[default]
        Qemu = "qemu",
        Linux = "linux",
        Xen = "xen",
    }
    unsupported = [];
}

impl FromStr for Platform {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        Self::from_word("platform", word)
            .map_err(|error| format!("{}; {}", error.message(), error.advice().join(" ")))
    }
}

words! {
    /// What walls a compartment off, ordered from the weakest.
    pub enum Isolation {
        #[default]
        None = "none",
        MpkSharedStack = "mpk-shared-stack",
        MpkSwitchedStack = "mpk-switched-stack",
        Ept = "ept",
    }
    unsupported = [];
}

words! {
    /// What keeps the OS's compartments out of the monitor.
    pub enum Monitor {
        /// They run in ring 3.
        #[default]
        Ring = "ring",
        /// They share ring 0 with it, and cannot turn write protection off.
        Nested = "nested",
    }
    unsupported = [];
}

words! {
    /// How a large slice crosses a compartment's walls.
    pub enum Sharing {
        #[default]
        Copy = "copy",
        Window = "window",
    }
    unsupported = [];
}

words! {
    pub enum Allocator {
        #[default]
        Talc = "talc",
        LinkedList = "linked-list",
        Buddy = "buddy",
    }
    unsupported = [];
}

words! {
    pub enum OnFault {
        #[default]
        Halt = "halt",
        Restart = "restart",
    }
    unsupported = [];
}

words! {
    /// A check that the compilers build into a compartment's code.
    pub enum Hardening {
        #[default]
        Asan = "asan",
        Ubsan = "ubsan",
        Cfi = "cfi",
        SafeStack = "safestack",
        StackProtector = "stack-protector",
    }
    unsupported = [];
}

words! {
    /// The memory that a component may touch, ordered from the least.
    pub enum Reach {
        /// Its statics, its heap and stack, and what a call lends it.
        Own = "own",
        /// Those and the packet pool.
        Shared = "shared",
        #[default]
        Anything = "anything",
    }
    unsupported = [];
}

words! {
    pub enum Device {
        #[default]
        Net = "net",
        Console = "console",
        Entropy = "entropy",
        HostFiles = "host-files",
    }
    unsupported = [];
}
