//! What a gate's values look like on the wire.

use crate::Cross;
use crate::argument::Extent;

#[derive(Clone, Copy)]
pub enum Shape {
    /// So many bytes, of which any are valid.
    Number(usize),
    Bool,
    Char,
    /// A struct's name, which is empty for a tuple or a variant, and its fields in order.
    Record(&'static str, &'static [Shape]),
    Array(&'static Shape, usize),
    /// One of these, and a tag in the last byte.
    Choice(&'static [Shape]),
    /// A count in the first byte, and room for so many items.
    Batch(&'static Shape, usize),
}

impl Shape {
    pub(super) fn bytes(self) -> usize {
        match self {
            Self::Number(bytes) => bytes,
            Self::Bool => bool::BYTES,
            Self::Char => char::BYTES,
            Self::Record(_, fields) => fields.iter().map(|field| field.bytes()).sum(),
            Self::Array(item, count) => item.bytes() * count,
            Self::Choice(variants) => variants.iter().map(|it| it.bytes()).max().unwrap_or(0) + 1,
            Self::Batch(item, capacity) => 1 + item.bytes() * capacity,
        }
    }

    /// Visits the values directly inside the one in `wire`, as its tag or its count says.
    pub(super) fn each_part(self, wire: &mut [u8], mut visit: impl FnMut(Self, &mut [u8])) {
        let mut offset = usize::from(matches!(self, Self::Batch(..)));
        let (first, last) = (wire.first().copied(), wire.last().copied());
        let mut next = |part: &Self| {
            visit(*part, &mut wire[offset..][..part.bytes()]);
            offset += part.bytes();
        };
        match self {
            Self::Number(_) | Self::Bool | Self::Char => {}
            Self::Record(_, fields) => fields.iter().for_each(next),
            Self::Array(item, count) => (0..count).for_each(|_| next(item)),
            Self::Choice(variants) => {
                last.and_then(|tag| variants.get(usize::from(tag))).into_iter().for_each(next)
            }
            Self::Batch(item, capacity) => {
                (0..capacity.min(first.unwrap_or(0).into())).for_each(|_| next(item))
            }
        }
    }
}

/// How an argument crosses. A number is the size of one element in bytes.
#[derive(Clone, Copy)]
pub enum Parameter {
    Value(Shape),
    Slice(usize),
    MutableSlice(usize),
    Sink(usize),
}

impl Parameter {
    pub(super) fn bytes(self) -> usize {
        match self {
            Self::Value(shape) => shape.bytes(),
            _ => Extent::BYTES,
        }
    }
}

pub struct Gate {
    /// `COMPONENT.GATE`.
    pub path: &'static str,
    pub parameters: &'static [(&'static str, Parameter)],
    pub result: Shape,
    pub infallible: bool,
}

impl Gate {
    pub(super) fn argument_bytes(&self) -> usize {
        self.parameters.iter().map(|(_, parameter)| parameter.bytes()).sum()
    }

    /// Its own name, if it is one of `component`'s.
    pub(super) fn name_in(&self, component: &str) -> Option<&'static str> {
        self.path.strip_prefix(component)?.strip_prefix('.')
    }
}
