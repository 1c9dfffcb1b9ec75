//! The words in which a user asks: budgets, requirements, mechanisms and sets of hardening.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use itertools::Itertools;
use profile::{Hardening, Isolation};

pub const MECHANISMS: [Isolation; 4] =
    [Isolation::None, Isolation::MpkSharedStack, Isolation::MpkSwitchedStack, Isolation::Ept];
pub(crate) const HARDENINGS: [Hardening; 5] = [
    Hardening::Asan,
    Hardening::Ubsan,
    Hardening::Cfi,
    Hardening::SafeStack,
    Hardening::StackProtector,
];

fn one_of<T: Copy + fmt::Display>(what: &str, word: &str, valid: &[T]) -> Result<T, String> {
    let found = valid.iter().find(|it| it.to_string() == word.trim()).copied();
    found.ok_or_else(|| format!("unknown {what} {word:?}; expected {}", valid.iter().join(", ")))
}

pub fn mechanism(word: &str) -> Result<Isolation, String> {
    one_of("mechanism", word, &MECHANISMS)
}

/// The share of the baseline's speed that may be given up.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Budget {
    pub percent: f64,
}

impl Budget {
    pub fn least_speed(self) -> f64 {
        1.0 - self.percent / 100.0
    }
}

impl FromStr for Budget {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // Without the sign, 0.1 could mean a tenth or a thousandth.
        let percent = text.trim().strip_suffix('%').and_then(|number| number.trim().parse().ok());
        let percent = percent.filter(|percent| (0.0..100.0).contains(percent));
        let expected = "expected a slowdown from 0% to under 100%, with its sign, such as 10%";
        percent.map(|percent| Self { percent }).ok_or(expected.into())
    }
}

/// Kinds of hardening that are applied together, such as `asan,cfi`, or `none`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct HardeningSet(pub BTreeSet<Hardening>);

impl FromStr for HardeningSet {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text == "none" {
            return Ok(Self::default());
        }
        let kinds = text.split(',').map(|word| one_of("hardening", word, &HARDENINGS));
        kinds.try_collect().map(Self)
    }
}

/// Each name is that of a component, a part or one of the profile's compartments.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Requirement {
    Separate { names: [String; 2], at_least: Isolation },
    Hardened { name: String, with: HardeningSet },
    Specifications,
}

impl FromStr for Requirement {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let expected = "expected separate=A,B[:MECHANISM], hardening=NAME:KIND[,KIND..] or specs";
        match text.split_once('=') {
            None if text == "specs" => Ok(Self::Specifications),
            Some(("separate", rest)) => {
                // A shared stack stops bugs but not a hijack, so it counts only if it is asked for.
                let (names, wall) = rest.split_once(':').unwrap_or((rest, "mpk-switched-stack"));
                let names = names.split(',').map(|name| name.trim().to_owned()).collect_array();
                let at_least = one_of("wall", wall, &MECHANISMS[1..])?;
                Ok(Self::Separate { names: names.ok_or(expected)?, at_least })
            }
            Some(("hardening", rest)) => {
                let (name, kinds) = rest.split_once(':').ok_or(expected)?;
                Ok(Self::Hardened { name: name.into(), with: kinds.parse()? })
            }
            _ => Err(expected.into()),
        }
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Separate { names: [one, other], at_least } => {
                write!(f, "separate={one},{other}:{at_least}")
            }
            Self::Hardened { name, with } => {
                write!(f, "hardening={name}:{}", with.0.iter().join(","))
            }
            Self::Specifications => f.write_str("specs"),
        }
    }
}
