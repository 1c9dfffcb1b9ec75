//! A node's extended attributes.

use alloc::boxed::Box;
use alloc::vec::Vec;

use filesystem::{Error, MAX_ATTRIBUTE_BYTES, MAX_NAME_BYTES};
use gates::{Sink, Source};

use crate::space::Space;

struct Attribute {
    name: Box<[u8]>,
    value: Vec<u8>,
}

#[derive(Default)]
pub struct Attributes(Vec<Attribute>);

impl Attributes {
    fn position(&self, name: &[u8]) -> Result<usize, Error> {
        self.0.iter().position(|it| *it.name == *name).ok_or(Error::NotFound)
    }

    /// See [`crate::attribute`].
    pub fn get(&self, name: &[u8], room: &mut Sink) -> Result<usize, Error> {
        let mut give = |bytes: &[u8]| {
            room.extend(bytes);
            bytes.len()
        };
        if name.is_empty() {
            return Ok(self.0.iter().map(|it| give(&it.name) + give(&[0])).sum());
        }
        Ok(give(&self.0[self.position(name)?].value))
    }

    pub fn set(&mut self, name: &[u8], source: Source, space: &mut Space) -> Result<(), Error> {
        if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains(&0) {
            return Err(Error::Invalid);
        }
        let bytes = |name: &[u8], value_bytes| size_of::<Attribute>() + name.len() + value_bytes;
        let others = self.0.iter().filter(|it| *it.name != *name);
        let kept_bytes: usize = others.map(|it| bytes(&it.name, it.value.len())).sum();
        if source.len().saturating_add(kept_bytes + bytes(name, 0)) > MAX_ATTRIBUTE_BYTES {
            return Err(Error::NoSpace);
        }
        space.claim(size_of::<Attribute>() + source.len())?;
        let mut value = Vec::new();
        value.try_reserve_exact(source.len()).map_err(|_| Error::NoSpace)?;
        value.resize(source.len(), 0);
        source.copy_to(&mut value);
        if let Ok(position) = self.position(name) {
            self.0[position].value = value;
        } else {
            self.0.try_reserve(1).map_err(|_| Error::NoSpace)?;
            self.0.push(Attribute { name: space.copy(name)?, value });
        }
        Ok(())
    }

    pub fn remove(&mut self, name: &[u8]) -> Result<(), Error> {
        self.0.remove(self.position(name)?);
        Ok(())
    }
}
