//! Moves a value between its layout in C and its encoding at a gate.

/// Where C keeps each part of a value. The parts are in the order of the encoding.
pub enum Shape {
    /// The same bytes on both sides.
    Bytes(usize),
    /// Fields, each with its offset.
    Record(&'static [(usize, Shape)]),
    Array {
        item: &'static Shape,
        count: usize,
        stride_bytes: usize,
    },
    /// A tag and a union. Each variant comes with the tag that C has for it.
    Choice {
        tag_bytes: usize,
        union_offset: usize,
        variants: &'static [(u32, Shape)],
    },
}

impl Shape {
    fn wire_bytes(&self) -> usize {
        match *self {
            Self::Bytes(bytes) => bytes,
            Self::Record(fields) => fields.iter().map(|(_, field)| field.wire_bytes()).sum(),
            Self::Array { item, count, .. } => item.wire_bytes() * count,
            Self::Choice { variants, .. } => {
                1 + variants.iter().map(|(_, it)| it.wire_bytes()).max().unwrap_or(0)
            }
        }
    }

    /// Encodes the C value at `value` at the start of `wire`, and returns how many bytes that takes.
    /// Padding is never read. Fails on a tag that names no variant.
    ///
    /// # Safety
    /// A value of this shape is readable at `value`.
    pub(crate) unsafe fn read(&self, value: *const u8, wire: &mut [u8]) -> Option<usize> {
        let mut used = 0;
        // SAFETY: each part lies within the value.
        unsafe {
            match *self {
                Self::Bytes(bytes) => {
                    value.copy_to_nonoverlapping(wire.get_mut(..bytes)?.as_mut_ptr(), bytes);
                    used = bytes;
                }
                Self::Record(fields) => {
                    for (offset, field) in fields {
                        used += field.read(value.add(*offset), wire.get_mut(used..)?)?;
                    }
                }
                Self::Array { item, count, stride_bytes } => {
                    for index in 0..count {
                        used +=
                            item.read(value.add(index * stride_bytes), wire.get_mut(used..)?)?;
                    }
                }
                Self::Choice { tag_bytes, union_offset, variants } => {
                    let mut tag = [0; 4];
                    Self::Bytes(tag_bytes).read(value, &mut tag)?;
                    let index = variants.iter().position(|it| it.0.to_le_bytes() == tag)?;
                    variants[index].1.read(value.add(union_offset), wire)?;
                    used = self.wire_bytes();
                    *wire.get_mut(used - 1)? = index as u8;
                }
            }
        }
        Some(used)
    }

    /// The reverse of [`Self::read`].
    ///
    /// # Safety
    /// A value of this shape is writable at `value`.
    pub(crate) unsafe fn write(&self, wire: &[u8], value: *mut u8) -> Option<usize> {
        let mut used = 0;
        // SAFETY: each part lies within the value.
        unsafe {
            match *self {
                Self::Bytes(bytes) => {
                    value.copy_from_nonoverlapping(wire.get(..bytes)?.as_ptr(), bytes);
                    used = bytes;
                }
                Self::Record(fields) => {
                    for (offset, field) in fields {
                        used += field.write(wire.get(used..)?, value.add(*offset))?;
                    }
                }
                Self::Array { item, count, stride_bytes } => {
                    for index in 0..count {
                        used += item.write(wire.get(used..)?, value.add(index * stride_bytes))?;
                    }
                }
                Self::Choice { tag_bytes, union_offset, variants } => {
                    used = self.wire_bytes();
                    let (tag, variant) = variants.get(usize::from(*wire.get(used - 1)?))?;
                    Self::Bytes(tag_bytes).write(&tag.to_le_bytes(), value)?;
                    variant.write(wire, value.add(union_offset))?;
                }
            }
        }
        Some(used)
    }
}
