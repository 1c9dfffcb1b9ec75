//! Write-protected regions: memory that its compartment reads directly, and only the monitor writes.
//!
//! A component that uses them says so in its manifest, under `[package.metadata.caisson.protected]`.
//!
//! ```no_run
//! use monitor::protected::Policy;
//!
//! monitor::declare!(static SERIAL: u64 = Policy::WriteOnce);
//!
//! SERIAL.region().write(0, &7u64.to_ne_bytes())?;
//! assert_eq!(SERIAL.region().get::<u64>(0), Some(7));
//! assert_eq!(SERIAL.region().write(0, &[8]), Err(monitor::Error::Denied));
//! # Ok::<(), monitor::Error>(())
//! ```

use core::cell::UnsafeCell;
use core::mem::MaybeUninit;

use abi::call::{Call, Error};
use abi::plan::Table;
use abi::protected::{Declaration, MAX_POLICY_NAME_BYTES, Operation, PolicyKind, Shape, TAIL};
pub use abi::protected::{MAX_ALLOCATED, MAX_WRITE_BYTES};
use zerocopy::FromBytes;

use crate::raw::call;

/// Which writes the monitor makes, of those that are within the region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Policy {
    /// All of them.
    Any,
    /// Those that touch no byte which has been written before.
    WriteOnce,
    /// Those that start where the last one ended.
    AppendOnly,
    /// All of them, each after its range and bytes have gone into the monitor's log.
    WriteLogged,
    /// Those that the function which the manifest gives this name allows.
    Own(&'static str),
}

impl Policy {
    /// `None` if its name is too long to be any policy's.
    const fn shape(self, bytes: usize) -> Option<Shape> {
        let (kind, name) = match self {
            Self::Any => (PolicyKind::Any, ""),
            Self::WriteOnce => (PolicyKind::WriteOnce, ""),
            Self::AppendOnly => (PolicyKind::AppendOnly, ""),
            Self::WriteLogged => (PolicyKind::WriteLogged, ""),
            Self::Own(name) => (PolicyKind::Own, name),
        };
        let mut policy_name = [0; MAX_POLICY_NAME_BYTES];
        let Some((room, _)) = policy_name.split_at_mut_checked(name.len()) else { return None };
        room.copy_from_slice(name.as_bytes());
        Some(Shape { bytes: bytes as u64, policy: kind as u64, policy_name })
    }
}

/// What the monitor knows a region by. It means nothing in another compartment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Descriptor(pub u64);

impl Descriptor {
    /// See [`Region::write`].
    pub fn write(self, offset: usize, bytes: &[u8]) -> Result<(), Error> {
        self.put(offset as u64, bytes).map(drop)
    }

    fn put(self, offset: u64, bytes: &[u8]) -> Result<usize, Error> {
        let (first, count) = (bytes.as_ptr() as u64, bytes.len() as u64);
        call(Call::Region, [Operation::Write as u64, self.0, offset, first, count])
    }

    /// See [`Region::free`].
    pub fn free(self) -> Result<(), Error> {
        call(Call::Region, [Operation::Free as u64, self.0]).map(drop)
    }
}

/// A region of the calling compartment's. A copy that outlives [`Region::free`] can still be read,
/// and shows whatever is there by then.
#[derive(Clone, Copy, Debug)]
pub struct Region {
    descriptor: Descriptor,
    start: *const u8,
    bytes: usize,
}

// SAFETY: the memory is mapped for good, and every access is a volatile read or the monitor's.
unsafe impl Send for Region {}
// SAFETY: as above.
unsafe impl Sync for Region {}

impl Region {
    /// Takes `bytes` of zeros from the compartment's pool.
    pub fn allocate(bytes: usize, policy: Policy) -> Result<Self, Error> {
        let (shape, mut start) = (policy.shape(bytes).ok_or(Error::Invalid)?, 0u64);
        let words = [Operation::Allocate as u64, &raw const shape as u64, &raw mut start as u64];
        let descriptor = Descriptor(call(Call::Region, words)? as u64);
        Ok(Self { descriptor, start: start as *const u8, bytes })
    }

    /// Gives it back to the pool, where it stays protected. `Denied` for a declared region.
    pub fn free(self) -> Result<(), Error> {
        self.descriptor.free()
    }

    /// Writes all of `bytes`, or none. `Denied` if the policy refuses. `Invalid` if they are more
    /// than [`MAX_WRITE_BYTES`] or do not fit, or if the region has been freed.
    pub fn write(self, offset: usize, bytes: &[u8]) -> Result<(), Error> {
        self.descriptor.write(offset, bytes)
    }

    /// Writes at the end of what an append-only region holds, and returns where that was.
    pub fn append(self, bytes: &[u8]) -> Result<usize, Error> {
        self.descriptor.put(TAIL, bytes)
    }

    /// The value at `offset`, if it is aligned and within the region. It enters nothing.
    #[inline]
    pub fn get<T: FromBytes>(self, offset: usize) -> Option<T> {
        let place = self.start.wrapping_add(offset).cast::<T>();
        let is_inside = offset <= self.bytes.checked_sub(size_of::<T>())?;
        // SAFETY: the place is readable and aligned, and any bytes are a `T`.
        (is_inside && place.is_aligned()).then(|| unsafe { place.read_volatile() })
    }

    /// Fills `room` from `offset` on. It enters nothing.
    pub fn read(self, offset: usize, room: &mut [u8]) -> Result<(), Error> {
        room.iter_mut().enumerate().try_for_each(|(index, byte)| {
            *byte = self.get(offset.saturating_add(index)).ok_or(Error::Invalid)?;
            Ok(())
        })
    }

    pub fn descriptor(self) -> Descriptor {
        self.descriptor
    }

    pub fn as_ptr(self) -> *const u8 {
        self.start
    }

    pub fn size_bytes(self) -> usize {
        self.bytes
    }
}

/// The memory of a [`Declared`].
#[doc(hidden)]
pub struct Storage<T>(UnsafeCell<MaybeUninit<T>>);

// SAFETY: it is reached only through a `Region`.
unsafe impl<T> Sync for Storage<T> {}

impl<T> Storage<T> {
    pub const fn zeroed() -> Self {
        Self(UnsafeCell::new(MaybeUninit::zeroed()))
    }
}

/// A static that [`declare`](crate::declare) has made.
#[repr(transparent)]
pub struct Declared(Declaration);

// SAFETY: it never changes, and what it points at is reached only through a `Region`.
unsafe impl Sync for Declared {}

impl Declared {
    #[doc(hidden)]
    pub const fn new<T>(storage: &'static Storage<T>, policy: Policy, name: &'static str) -> Self {
        assert!(size_of::<T>() != 0, "a region cannot be empty");
        Self(Declaration {
            start: storage.0.get().cast(),
            shape: policy.shape(size_of::<T>()).expect("the policy's name is too long"),
            name: Table::new(name.as_bytes()),
        })
    }

    #[inline]
    pub fn region(&'static self) -> Region {
        let descriptor = Descriptor(&raw const *self as u64);
        Region { descriptor, start: self.0.start, bytes: self.0.shape.bytes as usize }
    }
}

/// Declares a region that starts as zeros, with the size and alignment of a type. The monitor takes
/// its policy from the image at boot, so nothing can change that, free the region or declare it again.
#[macro_export]
macro_rules! declare {
    ($(#[$meta:meta])* $visibility:vis static $name:ident: $type:ty = $policy:expr $(;)?) => {
        $(#[$meta])*
        #[unsafe(link_section = "caisson_declarations")]
        $visibility static $name: $crate::protected::Declared = {
            #[unsafe(link_section = "caisson_protected")]
            static BYTES: $crate::protected::Storage<$type> = $crate::protected::Storage::zeroed();
            let name = concat!(module_path!(), "::", stringify!($name));
            $crate::protected::Declared::new(&BYTES, $policy, name)
        };
    };
}
