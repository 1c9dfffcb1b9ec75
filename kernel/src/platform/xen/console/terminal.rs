//! Line editing for a person at `xl console`, which passes on each key as it is pressed.

/// The longest line, as on Linux. A longer one is passed on in parts.
pub const LINE_BYTES: usize = 4096;

const INTERRUPT: u8 = 0x03;
const END_OF_FILE: u8 = 0x04;
const BACKSPACE: u8 = 0x08;
const DELETE: u8 = 0x7f;

pub enum Effect<'a> {
    Echo(&'a [u8]),
    Input(&'a [u8]),
    End,
    Interrupt,
}

pub struct Terminal {
    line: [u8; LINE_BYTES],
    length: usize,
    after_return: bool,
}

impl Terminal {
    pub const fn new() -> Self {
        Self { line: [0; LINE_BYTES], length: 0, after_return: false }
    }

    pub fn press(&mut self, key: u8, mut effect: impl FnMut(Effect)) {
        let after_return = core::mem::replace(&mut self.after_return, key == b'\r');
        match key {
            b'\n' if after_return => {}
            INTERRUPT => effect(Effect::Interrupt),
            END_OF_FILE if self.length == 0 => effect(Effect::End),
            END_OF_FILE => effect(Effect::Input(self.take_line())),
            BACKSPACE | DELETE => {
                // A character's later bytes in UTF-8 all start with the bits 10.
                if let Some(last) = self.line[..self.length].iter().rposition(|it| it >> 6 != 0b10)
                {
                    self.length = last;
                    effect(Effect::Echo(b"\x08 \x08"));
                }
            }
            _ => {
                let ends = matches!(key, b'\r' | b'\n');
                self.line[self.length] = if ends { b'\n' } else { key };
                self.length += 1;
                effect(Effect::Echo(if ends { b"\r\n" } else { core::slice::from_ref(&key) }));
                if ends || self.length == LINE_BYTES {
                    effect(Effect::Input(self.take_line()));
                }
            }
        }
    }

    fn take_line(&mut self) -> &[u8] {
        &self.line[..core::mem::take(&mut self.length)]
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::vec::Vec;

    use super::*;

    fn typed(keys: &[u8]) -> Vec<u8> {
        let (mut terminal, mut input) = (Terminal::new(), Vec::new());
        for &key in keys {
            terminal.press(key, |effect| match effect {
                Effect::Input(bytes) => input.extend(bytes),
                Effect::End => input.extend(b"<end>"),
                Effect::Interrupt => input.extend(b"<interrupt>"),
                Effect::Echo(_) => {}
            });
        }
        input
    }

    #[test]
    fn a_line_is_passed_on_as_it_was_edited() {
        assert_eq!(typed("\x7fcafé\x7fe\r\nb\rc\nunsent".as_bytes()), b"cafe\nb\nc\n");
        assert_eq!(typed(b"a\x04\x04\x03"), b"a<end><interrupt>");
    }

    #[test]
    fn a_long_line_loses_nothing() {
        let line = [&[b'x'; 2 * LINE_BYTES + 1][..], b"\n"].concat();
        assert_eq!(typed(&line), line);
    }
}
