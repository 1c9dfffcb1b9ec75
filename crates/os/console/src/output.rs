//! Moves a caller's bytes to a device that may take few at a time.

use gates::Source;

use crate::Error;

const CHUNK_BYTES: usize = 4096;

pub fn write(
    data: Source<'_>,
    mut device: impl FnMut(&[u8]) -> Result<usize, Error>,
) -> Result<usize, Error> {
    let mut chunk = [0; CHUNK_BYTES];
    let mut written = 0;
    while written < data.len() {
        let length = data.slice(written..data.len()).copy_to(&mut chunk);
        match device(&chunk[..length]) {
            Ok(taken) => written += taken,
            Err(error) if written == 0 => return Err(error),
            Err(_) => break,
        }
    }
    Ok(written)
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::vec::Vec;

    use super::*;

    #[test]
    fn short_writes_are_continued() {
        let data: Vec<u8> = (0..10_000).map(|index| (index % 251) as u8).collect();
        let mut seen = Vec::new();
        let written = write(Source::new(&data), |bytes| {
            let taken = bytes.len().min(999);
            seen.extend_from_slice(&bytes[..taken]);
            Ok(taken)
        });
        assert_eq!((written, seen), (Ok(data.len()), data));
    }

    #[test]
    fn a_failure_is_reported_only_if_nothing_was_written() {
        let mut answers = [Ok(2), Err(Error::Closed), Err(Error::Closed)].into_iter();
        assert_eq!(write(Source::new(b"abcd"), |_| answers.next().unwrap()), Ok(2));
        assert_eq!(write(Source::new(b"cd"), |_| answers.next().unwrap()), Err(Error::Closed));
    }
}
