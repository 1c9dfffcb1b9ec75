//! The line discipline of a pseudo-terminal: editing, echo and translation, as in termios(3).

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use linux_raw_sys::general as linux;

use super::Settings;
use crate::errno::Result;

/// Linux's `N_TTY_BUF_SIZE`, for input and for output.
const BUFFER_BYTES: usize = 4096;
/// The most that one byte becomes: a newline is two.
const GROWTH: usize = 2;

/// What the slave has yet to read.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Input {
    Byte(u8),
    /// A line's last byte.
    Last(u8),
    /// The end-of-file character, which ends a line and is not read.
    End,
}

#[derive(Default)]
pub struct Discipline {
    input: VecDeque<Input>,
    /// The line that is being edited.
    line: Vec<u8>,
    output: VecDeque<u8>,
}

impl Settings {
    pub fn has(&self, local: u32) -> bool {
        self.local & local != 0
    }

    /// Zero turns a special character off.
    fn is(&self, byte: u8, character: u32) -> bool {
        byte != 0 && byte == self.characters[character as usize]
    }
}

impl Discipline {
    /// With all the memory that it will need.
    pub fn new() -> Result<Self> {
        let mut new = Self::default();
        new.input.try_reserve_exact(BUFFER_BYTES)?;
        new.line.try_reserve_exact(BUFFER_BYTES)?;
        new.output.try_reserve_exact(BUFFER_BYTES)?;
        Ok(new)
    }

    pub fn input_bytes(&self) -> usize {
        self.input.len()
    }

    pub fn output_bytes(&self) -> usize {
        self.output.len()
    }

    /// With no whole line waiting there is always room, so that an overlong one can still be ended.
    pub fn takes_input(&self) -> bool {
        self.input.is_empty() || self.input.len() + self.line.len() < BUFFER_BYTES - 1
    }

    pub fn takes_output(&self) -> bool {
        self.output.len() + GROWTH <= BUFFER_BYTES
    }

    pub fn flush_input(&mut self) {
        self.input.clear();
        self.line.clear();
    }

    /// Makes an unfinished line readable.
    pub fn end_editing(&mut self) {
        self.input.extend(self.line.drain(..).map(Input::Byte));
    }

    /// Takes a byte from the slave, or drops it if there is no room.
    pub fn put(&mut self, settings: &Settings, byte: u8) {
        const NEWLINES: u32 = linux::OPOST | linux::ONLCR;
        if self.takes_output() {
            let adds_return = byte == b'\n' && settings.output & NEWLINES == NEWLINES;
            self.output.extend(adds_return.then_some(b'\r').into_iter().chain([byte]));
        }
    }

    fn echo(&mut self, settings: &Settings, byte: u8) {
        if settings.has(linux::ECHO) {
            let is_named = byte.is_ascii_control() && !b"\t\n".contains(&byte);
            if is_named && settings.has(linux::ECHOCTL) {
                self.put(settings, b'^');
                return self.put(settings, byte ^ 0x40);
            }
            self.put(settings, byte);
        }
    }

    fn erase(&mut self, settings: &Settings, mut is_erased: impl FnMut(u8) -> bool) {
        while self.line.pop_if(|byte| is_erased(*byte)).is_some() {
            if settings.has(linux::ECHO) {
                b"\x08 \x08".iter().for_each(|&byte| self.put(settings, byte));
            }
        }
    }

    /// Takes a byte from the master, and returns the signal that it stands for, if any.
    pub fn receive(&mut self, settings: &Settings, mut byte: u8) -> Option<u32> {
        let keys = [
            (linux::VINTR, linux::SIGINT),
            (linux::VQUIT, linux::SIGQUIT),
            (linux::VSUSP, linux::SIGTSTP),
        ];
        if settings.has(linux::ISIG)
            && let Some((_, signal)) = keys.into_iter().find(|key| settings.is(byte, key.0))
        {
            if !settings.has(linux::NOFLSH) {
                self.flush_input();
            }
            self.echo(settings, byte);
            return Some(signal);
        }
        match byte {
            b'\r' if settings.input & linux::IGNCR != 0 => return None,
            b'\r' if settings.input & linux::ICRNL != 0 => byte = b'\n',
            b'\n' if settings.input & linux::INLCR != 0 => byte = b'\r',
            _ => {}
        }
        if settings.has(linux::ICANON) {
            self.edit(settings, byte);
        } else {
            self.input.push_back(Input::Byte(byte));
            self.echo(settings, byte);
        }
        None
    }

    fn edit(&mut self, settings: &Settings, byte: u8) {
        if settings.is(byte, linux::VERASE) {
            let mut is_first = true;
            self.erase(settings, |_| core::mem::take(&mut is_first));
        } else if settings.is(byte, linux::VKILL) {
            self.erase(settings, |_| true);
        } else if settings.is(byte, linux::VWERASE) && settings.has(linux::IEXTEN) {
            self.erase(settings, |byte| !byte.is_ascii_alphanumeric());
            self.erase(settings, |byte| byte.is_ascii_alphanumeric());
        } else if settings.is(byte, linux::VEOF) {
            let last = self.line.pop().map_or(Input::End, Input::Last);
            self.end_editing();
            self.input.push_back(last);
        } else if byte == b'\n' || settings.is(byte, linux::VEOL) {
            self.end_editing();
            self.input.push_back(Input::Last(byte));
            if settings.has(linux::ECHO | linux::ECHONL) {
                self.put(settings, byte);
            }
        } else if self.line.len() < BUFFER_BYTES - 1 {
            self.line.push(byte);
            self.echo(settings, byte);
        }
    }

    /// For the slave: at most one line, if lines are being edited.
    pub fn read_input(&mut self, settings: &Settings, room: &mut [u8]) -> usize {
        let mut count = 0;
        while count < room.len()
            && let Some(input) = self.input.pop_front()
        {
            if let Input::Byte(byte) | Input::Last(byte) = input {
                room[count] = byte;
                count += 1;
            }
            if settings.has(linux::ICANON) && !matches!(input, Input::Byte(_)) {
                break;
            }
        }
        count
    }

    /// For the master.
    pub fn read_output(&mut self, room: &mut [u8]) -> usize {
        let count = room.len().min(self.output.len());
        room.iter_mut().zip(self.output.drain(..count)).for_each(|(to, from)| *to = from);
        count
    }
}
