//! A program's first stack (System V AMD64 ABI, section 3.4.1).

use alloc::vec::Vec;

use abi::layout::PAGE_BYTES;
use gates::Sink;
use linux_raw_sys::auxvec;
use zerocopy::IntoBytes;

use super::Strings;
use crate::calls::TICKS_PER_SECOND;
use crate::credentials::Credentials;
use crate::errno::{EIO, Result};
use crate::memory::{AddressSpace, Pointer};

const WORD_BYTES: u64 = size_of::<u64>() as u64;
const STACK_ALIGN_BYTES: u64 = 16;

/// Room for a signal's frame, which is mostly the vector registers.
const MIN_SIGNAL_STACK_BYTES: u64 = abi::context::VECTOR_BYTES as u64 + 1024;

/// A stack that is being written, from the top down.
pub struct Stack<'a> {
    memory: &'a mut AddressSpace,
    top: u64,
}

impl<'a> Stack<'a> {
    /// Starts with the strings. They are adjacent and in order, which programs that set their
    /// title rely on. Also returns where `file_name` is.
    pub fn new(
        memory: &'a mut AddressSpace,
        top: u64,
        [arguments, environment]: [&Strings; 2],
        file_name: &[u8],
    ) -> Result<(Self, u64)> {
        let mut stack = Self { memory, top };
        stack.push(&[0; WORD_BYTES as usize + 1])?;
        let name = stack.push(file_name)?;
        let middle = stack.push(environment.as_bytes())?;
        let start = stack.push(arguments.as_bytes())?;
        (stack.memory.arguments, stack.memory.environment) = (start..middle, middle..name);
        Ok((stack, name))
    }

    fn push(&mut self, bytes: &[u8]) -> Result<u64> {
        self.top = self.top.saturating_sub(bytes.len() as u64);
        self.memory.write_bytes(Pointer::new(self.top), bytes).map(|()| self.top)
    }

    /// Returns the address of the copy.
    pub fn push_aligned(&mut self, bytes: &[u8]) -> Result<u64> {
        self.align_for(bytes.len() as u64);
        self.push(bytes)
    }

    fn align_for(&mut self, bytes: u64) {
        self.top = (self.top.saturating_sub(bytes) & !(STACK_ALIGN_BYTES - 1)) + bytes;
    }

    /// The entries of the auxiliary vector that do not depend on the program.
    pub fn common_entries(&mut self, credentials: &Credentials) -> Result<[(u32, u64); 12]> {
        // In a VM, each CPUID is an exit.
        static FEATURES: spin::Once<u32> = spin::Once::new();
        let mut random = [0; 16];
        random::fill(&mut Sink::new(&mut random)).map_err(|_| EIO)?;
        let Credentials { user, group, .. } = credentials;
        Ok([
            (auxvec::AT_MINSIGSTKSZ, MIN_SIGNAL_STACK_BYTES),
            (auxvec::AT_HWCAP, (*FEATURES.call_once(|| core::arch::x86_64::__cpuid(1).edx)).into()),
            (auxvec::AT_HWCAP2, 0),
            (auxvec::AT_PAGESZ, PAGE_BYTES),
            (auxvec::AT_CLKTCK, TICKS_PER_SECOND),
            (auxvec::AT_UID, user.real.into()),
            (auxvec::AT_EUID, user.effective.into()),
            (auxvec::AT_GID, group.real.into()),
            (auxvec::AT_EGID, group.effective.into()),
            (
                auxvec::AT_SECURE,
                (user.real != user.effective || group.real != group.effective).into(),
            ),
            (auxvec::AT_PLATFORM, self.push(b"x86_64\0")?),
            (auxvec::AT_RANDOM, self.push_aligned(&random)?),
        ])
    }

    /// Adds the count, the pointers and the auxiliary vector, and returns the stack pointer.
    pub fn finish(
        mut self,
        [arguments, environment]: [&Strings; 2],
        entries: impl Iterator<Item = (u32, u64)>,
    ) -> Result<u64> {
        let entries = entries.chain([(auxvec::AT_NULL, 0)]);
        let auxiliary: Vec<u64> = entries.flat_map(|(key, value)| [key.into(), value]).collect();
        let pointers = (1 + arguments.len() + 1 + environment.len() + 1) as u64;
        self.align_for((pointers + auxiliary.len() as u64) * WORD_BYTES);
        let bottom = self.push(auxiliary.as_bytes())?.saturating_sub(pointers * WORD_BYTES);

        let (mut string, mut slot) = (self.memory.arguments.start, Pointer::new(bottom));
        let mut write = |word: u64| {
            let next = slot.at(1);
            self.memory.write(core::mem::replace(&mut slot, next), &word)
        };
        write(arguments.len() as u64)?;
        for strings in [arguments, environment] {
            for each in strings.iter() {
                write(string)?;
                string += each.len() as u64 + 1;
            }
            write(0)?;
        }
        self.memory.auxiliary = auxiliary;
        Ok(bottom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::errno::EFAULT;
    use crate::memory::testing::space_with;

    #[test]
    fn the_stack_holds_arguments_environment_and_auxiliary_vector() {
        let [arguments, environment] = [&["/bin/name", ""][..], &["A=b"]].map(|texts| {
            let mut strings = Strings::default();
            texts.iter().for_each(|text| strings.push(text.as_bytes()).unwrap());
            strings
        });
        let strings = [&arguments, &environment];
        let (mut memory, base) = space_with(&[0; 1024]);
        let mut write = |room_bytes| {
            let (stack, name) =
                Stack::new(&mut memory, base.address() + room_bytes, strings, b"file")?;
            stack.finish(strings, [(auxvec::AT_EXECFN, name)].into_iter())
        };
        assert_eq!(write(64), Err(EFAULT));
        let stack_pointer = write(1021).unwrap();
        let words: [u64; 9] = memory.read(Pointer::new(stack_pointer)).unwrap();
        let string = |index: usize| memory.string(Pointer::new(words[index]), 64).unwrap();
        assert_eq!((stack_pointer % 16, words[0], words[3], words[5], words[8]), (0, 2, 0, 0, 0));
        assert_eq!([1, 2, 4, 7].map(string), [&b"/bin/name"[..], b"", b"A=b", b"file"]);
        assert_eq!(words[6], auxvec::AT_EXECFN.into());
        assert_eq!(
            (memory.arguments.clone(), memory.environment.end),
            (words[1]..words[4], words[7])
        );
    }
}
