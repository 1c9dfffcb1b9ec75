//! Sizes, as people spell them.

const UNITS: [char; 4] = ['K', 'M', 'G', 'T'];

/// Reads a size in bytes. Every unit is a power of 1024, so `256MiB`, `256M` and `256 MB` agree.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let expected = "expected a number and a unit (KiB, MiB or GiB), such as `256MiB`";
    let text = text.trim();
    let digits = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    let (number, unit) = text.split_at(digits);
    let unit = unit.trim_start().to_ascii_uppercase();
    let shift = match unit.as_str() {
        "" | "B" => 0,
        _ => {
            let index = UNITS.iter().position(|&letter| {
                matches!(unit.strip_prefix(letter), Some("" | "B" | "I" | "IB"))
            });
            10 * (index.ok_or(expected)? + 1)
        }
    };
    // An `f64` holds every whole number of bytes up to here exactly.
    const MOST_BYTES: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
    let bytes = number.parse::<f64>().map_err(|_| expected)? * (1u64 << shift) as f64;
    if bytes >= MOST_BYTES {
        return Err("it is too large".into());
    }
    Ok(bytes.ceil() as u64)
}

/// Writes a size exactly, in the largest unit that divides it.
pub fn format_size(bytes: u64) -> String {
    let thousands = if bytes == 0 { 0 } else { bytes.trailing_zeros() as usize / 10 };
    match thousands.min(UNITS.len()) {
        0 => format!("{bytes} bytes"),
        power => format!("{} {}iB", bytes >> (10 * power), UNITS[power - 1]),
    }
}

/// The sizes that a key takes, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct SizeRange {
    pub least: u64,
    pub most: u64,
    /// A size is rounded up to a multiple of this.
    pub step: u64,
}

impl SizeRange {
    /// Reads a size that must lie in this range.
    pub fn parse(&self, text: &str) -> Result<u64, String> {
        let bytes = parse_size(text)?;
        if (self.least..=self.most).contains(&bytes) {
            return Ok(bytes.next_multiple_of(self.step));
        }
        let (least, most) = (format_size(self.least), format_size(self.most));
        let lacks_unit = bytes < self.least && text.trim().parse::<u64>().is_ok();
        let hint = if lacks_unit { " (a number with no unit counts bytes)" } else { "" };
        Err(format!("it must be from {least} to {most}{hint}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::limits::MEMORY;

    #[test]
    fn spellings_of_one_size_agree() {
        for text in [
            "256MiB",
            "256M",
            "256 MB",
            "256mb",
            "256Mi",
            " 256 m ",
            "256\u{a0}MiB",
            "0.25G",
            "262144K",
            "268435456",
            "268435456B",
        ] {
            assert_eq!(parse_size(text), Ok(256 << 20), "{text}");
        }
    }

    #[test]
    fn other_text_is_refused() {
        for text in ["", "M", ".", "-1M", "1,5G", "1.2.3M", "1e3", "2 MiBs", "1 2M", "99999999T"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_range_includes_its_ends_and_rounds_up() {
        assert_eq!(MEMORY.parse("8M"), Ok(8 << 20));
        assert_eq!(MEMORY.parse("64G"), Ok(64 << 30));
        assert_eq!(MEMORY.parse("8.1M"), Ok(9 << 20));
        assert_eq!(MEMORY.parse("65G").unwrap_err(), "it must be from 8 MiB to 64 GiB");
        assert!(MEMORY.parse("256").unwrap_err().contains("no unit"));
    }

    #[test]
    fn sizes_print_exactly() {
        let printed = [0, 1000, 1536 << 10, 1 << 30, 1 << 50].map(format_size);
        assert_eq!(printed, ["0 bytes", "1000 bytes", "1536 KiB", "1 GiB", "1024 TiB"]);
    }
}
