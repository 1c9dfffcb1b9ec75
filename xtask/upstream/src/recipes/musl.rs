//! musl, with its system calls turned into gate calls.

use super::{Package, Recipe, Step};

macro_rules! overlay {
    ($folder:literal, $name:literal) => {
        (
            concat!($folder, "/", $name),
            include_str!(concat!("../../../../crates/lib/libc/musl/", $name)),
        )
    };
}

pub const MUSL: Recipe = Recipe {
    package: Package {
        name: "musl",
        version: "1.2.3",
        extension: "tar.gz",
        sha256: "7d5b0b6062521e4627e099e4c9dc8248d32a30285e959b7eecaa780cf8cfd4a4",
        url: "https://musl.libc.org/releases/musl-1.2.3.tar.gz",
    },
    overlay: &[
        overlay!("arch/x86_64", "crt_arch.h"),
        overlay!("arch/x86_64", "syscall_arch.h"),
        overlay!("src/complex", "mulxc3.c"),
        overlay!("src/thread/x86_64", "syscall_cp.s"),
    ],
    // `caisson-mem` has faster ones. With these gone, link order cannot pick the wrong copy.
    omitted: &[
        "src/string/bcmp.c",
        "src/string/memcmp.c",
        "src/string/memcpy.c",
        "src/string/memmove.c",
        "src/string/memset.c",
        "src/string/strlen.c",
        "src/string/x86_64/memcpy.s",
        "src/string/x86_64/memmove.s",
        "src/string/x86_64/memset.s",
    ],
    steps: &[
        Step::Script {
            file: "configure",
            arguments: &[
                "--target=x86_64-linux-musl",
                "--disable-shared",
                "--disable-wrapper",
                "--prefix=",
            ],
        },
        Step::Make {
            folder: "",
            arguments: &[
                "DESTDIR=staged",
                "install-headers",
                "lib/crt1.o",
                "lib/crti.o",
                "lib/crtn.o",
                "lib/libc.a",
            ],
        },
    ],
    outputs: &["lib/crt1.o", "lib/crti.o", "lib/crtn.o", "lib/libc.a", "staged/include"],
};
