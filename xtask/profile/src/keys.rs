//! Every key of a profile, with the type of its value. The reader refuses any other key, and the
//! JSON Schema is made from these.

use crate::choices::Word;
use crate::document::Node;
use crate::limits::{self, MAX_RESTARTS};
use crate::{
    Allocator, Device, Error, Hardening, Isolation, Monitor, OnFault, Platform, Sharing, SizeRange,
    words,
};

pub(crate) const VERSION: i64 = 1;

/// The keys of one table.
pub(crate) struct Keys {
    /// How a diagnostic says where these keys go.
    pub home: &'static str,
    /// Each one's name, type and meaning.
    pub valid: &'static [(&'static str, Type, &'static str)],
    /// Keys of the profile format that this version does not implement.
    unsupported: &'static [&'static str],
}

pub(crate) enum Type {
    Boolean,
    Integer {
        least: i64,
        most: i64,
    },
    Text,
    /// Text that is read further. It has examples.
    Like(&'static [&'static str]),
    Size(SizeRange),
    /// One of an enum's spellings.
    Word(fn() -> Vec<&'static str>),
    /// A shipped profile's name, or a path.
    Profile,
    List(&'static Self),
    Either(&'static Self, &'static Self),
    Table(&'static Keys),
    /// A table whose keys are of the first type, and whose values are of the second.
    Map(&'static Self, &'static Self),
    CompartmentName,
}

use Type::{Boolean, Either, Integer, Like, List, Map, Size, Table, Text};

const fn word<T: Word>() -> Type {
    Type::Word(T::spellings)
}

const TEXTS: Type = List(&Text);
const HARDENINGS: Type = List(&word::<Hardening>());

#[rustfmt::skip]
pub(crate) const TOP: Keys = Keys {
    home: "at the top of the file, before any table",
    valid: &[
        ("schema", Integer { least: VERSION, most: VERSION }, "The version of the profile format."),
        ("extends", Type::Profile, "The profile that this one changes: a shipped one, or a path."),
        ("app", Table(&APP), "The application."),
        ("machine", Table(&MACHINE), "What the image runs on."),
        ("network", Table(&NETWORK), "The guest's addresses, and what it may reach."),
        ("component", Map(&Text, &Table(&COMPONENT)), "Components of your own, by name."),
        ("compartment", Map(&Type::CompartmentName, &Table(&COMPARTMENT)), "Compartments, by name. `app` and `system` always exist."),
        ("mount", List(&Table(&MOUNT)), "The folders that the guest sees."),
        ("assert", Table(&ASSERT), "Facts that every build holds against the linked image."),
        ("spec", Table(&SPEC), "How components' specifications are applied."),
    ],
    unsupported: &[],
};

#[rustfmt::skip]
pub(crate) const APP: Keys = Keys {
    home: "under [app]",
    valid: &[
        ("component", Like(&["redis", "nginx", "sqlite"]), "A shipped application."),
        ("path", Text, "The folder of a `no_std` Rust library with a `pub fn main() -> i32`."),
        ("sources", TEXTS, "The files of a C program."),
        ("binary", Text, "An unmodified Linux program."),
        ("cflags", TEXTS, "Flags for `sources`."),
        ("calls", TEXTS, "Shipped components whose gates `sources` may call."),
        ("args", TEXTS, "Arguments, after the program's name."),
        ("env", Map(&Text, &Text), "Environment variables."),
        ("insecure-writable-code", Boolean, "Lets an unmodified program have memory that is writable and executable at once."),
    ],
    unsupported: &[],
};

#[rustfmt::skip]
pub(crate) const MACHINE: Keys = Keys {
    home: "under [machine]",
    valid: &[
        ("platform", word::<Platform>(), "A virtual machine, a sealed process or a Xen domain."),
        ("memory", Size(limits::MEMORY), "The memory of each VM."),
        ("ports", List(&Like(&["8080:80", "0.0.0.0:53:53/udp"])), "Ports to forward, each `[ADDR:]HOST:GUEST[/udp]`."),
        ("monitor", word::<Monitor>(), "`nested` runs the OS in ring 0, beside a nested kernel."),
        ("iommu", Boolean, "Puts every device behind an IOMMU."),
        ("event-log", Size(limits::EVENT_LOG), "The size of a log of gate crossings and system calls."),
        ("insecure-allow-wrpkru", Boolean, "Lets the image hold unchecked instructions that change keys."),
        ("insecure-keep-registers", Boolean, "Stops switched-stack gates clearing registers."),
        ("insecure-shared-exchange", Boolean, "Lets edges with no key of their own share exchange space."),
        ("insecure-skip-conditions", Boolean, "Leaves out every gate's conditions."),
    ],
    unsupported: &[],
};

#[rustfmt::skip]
pub(crate) const NETWORK: Keys = Keys {
    home: "under [network]",
    valid: &[
        ("address", Like(&["10.0.2.15/24", "dhcp"]), "The guest's address. By default the launcher chooses."),
        ("gateway", Like(&["10.0.2.2"]), "The guest's gateway."),
        ("dns", Like(&["10.0.2.2"]), "The guest's name server."),
        ("allow", List(&Like(&["db.example.org:5432"])), "All that the guest may reach, each `HOST:PORT[/udp]`."),
    ],
    unsupported: &[],
};

pub(crate) const COMPONENT: Keys = Keys {
    home: "under [component.NAME]",
    valid: &[("path", Text, "The folder of its crate.")],
    unsupported: &["provider"],
};

#[rustfmt::skip]
pub(crate) const COMPARTMENT: Keys = Keys {
    home: "under [compartment.NAME]",
    valid: &[
        ("components", List(&Like(&["net", "netdev", "sched", "time", "vfs", "ramfs", "hostfs"])), "The components that it holds."),
        ("isolation", word::<Isolation>(), "What walls it off."),
        ("heap", Size(limits::HEAP), "The size to which its heap may grow."),
        ("stack", Size(limits::STACK), "The size of its stack in each thread."),
        ("allocator", word::<Allocator>(), "Its heap's allocator."),
        ("hardening", HARDENINGS, "The checks that are compiled into it."),
        ("libc-hardening", HARDENINGS, "The same for its C library, if they differ."),
        ("on-fault", word::<OnFault>(), "What follows a crash in it."),
        ("max-restarts", Integer { least: 1, most: MAX_RESTARTS as i64 }, "How many restarts in a row are allowed."),
        ("call-timeout", Like(&["500ms", "2s"]), "How long a call into it may take."),
        ("sharing", word::<Sharing>(), "`window` lends large arguments, and does not copy them."),
        ("window-threshold", Size(limits::WINDOW_THRESHOLD), "The size from which an argument is lent."),
    ],
    unsupported: &[],
};

pub(crate) const MOUNT: Keys = Keys {
    home: "under [[mount]]",
    valid: &[
        ("guest", Like(&["/data"]), "Where the guest sees it."),
        ("host", Text, "A folder of the host that the guest works on."),
        ("embed", Text, "A folder that the build copies into the image."),
        ("writable", Boolean, "Lets the guest change it."),
        ("optional", Boolean, "Leaves the mount out if the folder does not exist."),
    ],
    unsupported: &[],
};

#[rustfmt::skip]
pub(crate) const ASSERT: Keys = Keys {
    home: "under [assert]",
    valid: &[
        ("cannot-call", List(&TEXTS), "Pairs of a caller and a callee."),
        ("only-device", Map(&word::<Device>(), &Either(&Text, &TEXTS)), "Those who alone may use each device."),
    ],
    unsupported: &[],
};

pub(crate) const SPEC: Keys = Keys {
    home: "under [spec]",
    valid: &[("strict", Boolean, "Refuses a layout that breaks a component's requirements.")],
    unsupported: &[],
};

impl Keys {
    pub fn names(&self) -> Vec<&'static str> {
        self.valid.iter().map(|&(name, ..)| name).collect()
    }

    pub fn check(&self, table: &Node) -> Result<(), Error> {
        let (entries, valid) = (table.entries()?, self.names());
        let Some(stray) = entries.iter().find(|entry| !valid.contains(&&*entry.key)) else {
            return Ok(());
        };
        let key = &*stray.key;
        if self.unsupported.contains(&key) {
            return Err(words::unsupported("the key", key).or_at(&stray.key_at));
        }
        let error = words::unknown("key", key, &valid).or_at(&stray.key_at);
        let tables = [APP, MACHINE, NETWORK, COMPARTMENT, ASSERT, SPEC, TOP];
        Err(match tables.iter().find(|table| table.names().contains(&key)) {
            Some(table) => error.help(format!("`{key}` belongs {}", table.home)),
            None => error,
        })
    }
}
