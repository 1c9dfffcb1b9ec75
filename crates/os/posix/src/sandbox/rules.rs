//! The text that describes a sandbox. `docs/sandboxes.md` has its grammar.

use alloc::vec::Vec;

use super::network::{Direction, Grant};
use crate::errno::{E2BIG, EINVAL, Result, require, require_room};

const MAX_TEXT_BYTES: usize = 16 << 10;
const MAX_RULES: usize = 64;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Rules {
    /// Each with whether it is writable.
    pub paths: Vec<(Vec<u8>, bool)>,
    pub network: Vec<Grant>,
    /// The rules again, one a line.
    pub description: Vec<u8>,
}

/// An absolute path, in which a backslash and three octal digits stand for a byte, as in fstab(5).
fn parse_path(mut text: &[u8]) -> Option<Vec<u8>> {
    let mut path = Vec::new();
    while let [first, rest @ ..] = text {
        let (byte, rest) = match (first, rest) {
            (b'\\', [a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', rest @ ..]) => {
                ((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'), rest)
            }
            (b'\\', _) => return None,
            _ => (*first, rest),
        };
        path.push(byte);
        text = rest;
    }
    (path.starts_with(b"/") && !path.contains(&0)).then_some(path)
}

impl Rules {
    pub fn parse(text: &[u8]) -> Result<Self> {
        require(text.len() <= MAX_TEXT_BYTES, E2BIG)?;
        // Enough for the paths and the description while they grow.
        require_room(8 * text.len())?;
        let mut rules = Self::default();
        // A shell writes each line by itself, so one line has to be able to hold several rules.
        let lines = text.split(|byte| b"\n;".contains(byte)).map(<[u8]>::trim_ascii);
        for line in lines.filter(|line| !line.is_empty()) {
            require(rules.paths.len() + rules.network.len() < MAX_RULES, E2BIG)?;
            rules.add(line).ok_or(EINVAL)?;
            rules.description.extend(line.iter().chain(b"\n"));
        }
        Ok(rules)
    }

    fn add(&mut self, line: &[u8]) -> Option<()> {
        let (word, rest) = line.split_at(line.iter().position(u8::is_ascii_whitespace)?);
        let rest = rest.trim_ascii();
        let grant = |direction| Grant::parse(direction, str::from_utf8(rest).ok()?);
        match word {
            b"read" | b"write" => self.paths.push((parse_path(rest)?, word == b"write")),
            b"listen" => self.network.push(grant(Direction::Listen)?),
            b"connect" => self.network.push(grant(Direction::Connect)?),
            _ => return None,
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rules_are_parted_by_lines_or_semicolons() {
        let rules = Rules::parse(b" read /a b ;write\t/c\\073\n\nlisten 80;").unwrap();
        assert_eq!(rules.paths, [(b"/a b".to_vec(), false), (b"/c;".to_vec(), true)]);
        assert_eq!(rules.description, b"read /a b\nwrite\t/c\\073\nlisten 80\n");
        assert_eq!(Rules::parse(&rules.description), Ok(rules));
        assert_eq!(Rules::parse(b"\n"), Ok(Rules::default()));
        assert!(Rules::parse(super::super::EVERYTHING).is_ok());
    }

    #[test]
    fn one_bad_rule_spoils_all() {
        for bad in ["read", "read a", "read /\\000", "read /\\9", "run /", "listen x", "connect 80"]
        {
            let text = alloc::format!("read /;{bad}");
            assert_eq!(Rules::parse(text.as_bytes()), Err(EINVAL), "{bad}");
        }
        assert!(Rules::parse(&b"read /;".repeat(MAX_RULES)).is_ok());
        assert_eq!(Rules::parse(&b"read /;".repeat(MAX_RULES + 1)), Err(E2BIG));
    }
}
