//! The types that cross by value, as C lays them out (System V ABI for AMD64, 3.1.2).

/// A C `enum`.
const ENUM_BYTES: usize = 4;

#[derive(Clone, PartialEq)]
pub enum Value {
    /// Anything with no bytes, which C leaves out.
    Nothing,
    Scalar(Scalar),
    Fault,
    Array(Box<Value>, usize),
    Record {
        label: String,
        fields: Vec<(String, Value)>,
    },
    Choice {
        label: String,
        kind: ChoiceKind,
        variants: Vec<(String, Value)>,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub struct Scalar {
    pub rust: &'static str,
    pub c: &'static str,
    pub bytes: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ChoiceKind {
    Option,
    Result,
    Enum,
}

const SCALARS: [(&str, &str, usize); 17] = [
    ("u8", "uint8_t", 1),
    ("u16", "uint16_t", 2),
    ("u32", "uint32_t", 4),
    ("u64", "uint64_t", 8),
    ("u128", "unsigned __int128", 16),
    ("usize", "size_t", 8),
    ("i8", "int8_t", 1),
    ("i16", "int16_t", 2),
    ("i32", "int32_t", 4),
    ("i64", "int64_t", 8),
    ("i128", "__int128", 16),
    ("isize", "ptrdiff_t", 8),
    ("f32", "float", 4),
    ("f64", "double", 8),
    ("bool", "bool", 1),
    ("char", "uint32_t", 4),
    ("handle", "caisson_handle", 8),
];

/// The aliases in `core::ffi`.
const C_NAMES: [(&str, &str); 13] = [
    ("c_char", "i8"),
    ("c_schar", "i8"),
    ("c_uchar", "u8"),
    ("c_short", "i16"),
    ("c_ushort", "u16"),
    ("c_int", "i32"),
    ("c_uint", "u32"),
    ("c_long", "i64"),
    ("c_ulong", "u64"),
    ("c_longlong", "i64"),
    ("c_ulonglong", "u64"),
    ("c_float", "f32"),
    ("c_double", "f64"),
];

#[derive(Clone, Copy)]
pub struct Layout {
    pub bytes: usize,
    align_bytes: usize,
}

impl Layout {
    fn scalar(bytes: usize) -> Self {
        Self { bytes, align_bytes: bytes.max(1) }
    }

    /// A `struct`, and the offsets of its members.
    pub fn of_struct(members: impl IntoIterator<Item = Self>) -> (Self, Vec<usize>) {
        let (mut whole, mut offsets) = (Self::scalar(0), Vec::new());
        for member in members {
            let offset = whole.bytes.next_multiple_of(member.align_bytes);
            offsets.push(offset);
            whole.bytes = offset + member.bytes;
            whole.align_bytes = whole.align_bytes.max(member.align_bytes);
        }
        whole.bytes = whole.bytes.next_multiple_of(whole.align_bytes);
        (whole, offsets)
    }

    /// A tag and a `union`, and the offset of the union.
    pub fn of_choice(kind: ChoiceKind, variants: &[(String, Value)]) -> (Self, usize) {
        let union =
            variants.iter().map(|(_, it)| it.layout()).fold(Self::scalar(0), |all, it| Self {
                bytes: all.bytes.max(it.bytes),
                align_bytes: all.align_bytes.max(it.align_bytes),
            });
        let (whole, offsets) = Self::of_struct([Self::scalar(kind.tag_bytes()), union]);
        (whole, offsets[1])
    }
}

impl ChoiceKind {
    pub fn tag_bytes(self) -> usize {
        if self == Self::Enum { ENUM_BYTES } else { size_of::<bool>() }
    }

    /// What C has for the variant at `index`. `Some` is first, and is `true` in C.
    pub fn tag(self, index: usize) -> usize {
        if self == Self::Option { 1 - index } else { index }
    }
}

impl Value {
    pub fn scalar(name: &str) -> Option<Self> {
        let name = C_NAMES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, it)| it);
        let &(rust, c, bytes) = SCALARS.iter().find(|(rust, ..)| *rust == name)?;
        Some(Self::Scalar(Scalar { rust, c, bytes }))
    }

    pub fn record(label: String, mut fields: Vec<(String, Self)>) -> Self {
        fields.retain(|(_, field)| *field != Self::Nothing);
        if fields.is_empty() { Self::Nothing } else { Self::Record { label, fields } }
    }

    pub fn is_byte(&self) -> bool {
        matches!(self, Self::Scalar(Scalar { rust: "u8", .. }))
    }

    /// What it is called within the names of C types.
    pub fn label(&self) -> String {
        match self {
            Self::Nothing => "unit".into(),
            Self::Scalar(scalar) => scalar.rust.into(),
            Self::Fault => "fault".into(),
            Self::Array(item, count) => format!("{}x{count}", item.label()),
            Self::Record { label, .. } | Self::Choice { label, .. } => label.clone(),
        }
    }

    pub fn layout(&self) -> Layout {
        match self {
            Self::Nothing => Layout::scalar(0),
            Self::Scalar(scalar) => Layout::scalar(scalar.bytes),
            Self::Fault => Layout::scalar(ENUM_BYTES),
            Self::Array(item, count) => {
                let item = item.layout();
                Layout { bytes: item.bytes * count, ..item }
            }
            Self::Record { fields, .. } => {
                Layout::of_struct(fields.iter().map(|(_, it)| it.layout())).0
            }
            Self::Choice { kind, variants, .. } => Layout::of_choice(*kind, variants).0,
        }
    }

    /// Its `Cross::BYTES`.
    pub fn wire_bytes(&self) -> usize {
        match self {
            Self::Nothing => 0,
            Self::Scalar(scalar) => scalar.bytes,
            Self::Fault => 1,
            Self::Array(item, count) => item.wire_bytes() * count,
            Self::Record { fields, .. } => fields.iter().map(|(_, it)| it.wire_bytes()).sum(),
            Self::Choice { variants, .. } => {
                1 + variants.iter().map(|(_, it)| it.wire_bytes()).max().unwrap_or(0)
            }
        }
    }
}
