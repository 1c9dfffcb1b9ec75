//! SQLite's shell and `speedtest1`, on one copy of the library, with most of Debian's options.

use super::{Package, Recipe, Step};
use crate::MissingTool;

/// The source tree holds a grammar and templates, from which its own tools make the amalgamation.
const GENERATE: &str = "\
mkdir generated
cd generated
make --silent --file=../main.mk TOP=.. BCC=cc OPTS=-DSQLITE_ENABLE_UPDATE_DELETE_LIMIT \
    sqlite3.c shell.c
";

/// Each program's `main` gets a name of its own, and the application's crate calls one of them.
/// The `HAVE_` options are what `configure` finds with musl. An image cannot load libraries.
const MAKEFILE: &str = "\
HAVE = FDATASYNC GMTIME_R ISNAN LOCALTIME_R MALLOC_H MALLOC_USABLE_SIZE POSIX_FALLOCATE PREAD \
    PWRITE STRCHRNUL USLEEP
ENABLE = COLUMN_METADATA DBPAGE_VTAB DBSTAT_VTAB FTS3 FTS3_PARENTHESIS FTS4 FTS5 MATH_FUNCTIONS \
    PREUPDATE_HOOK RTREE SESSION STMTVTAB UNLOCK_NOTIFY UPDATE_DELETE_LIMIT
SET = LIKE_DOESNT_MATCH_BLOBS MAX_SCHEMA_RETRY=25 MAX_VARIABLE_NUMBER=250000 OMIT_LOAD_EXTENSION \
    SECURE_DELETE SOUNDEX USE_URI
COMPILE = $(CC) -Igenerated $(HAVE:%=-DHAVE_%) $(ENABLE:%=-DSQLITE_ENABLE_%) $(SET:%=-DSQLITE_%) \
    -c -o $@ $<
sqlite.a: sqlite3.o shell.o speedtest1.o
\t$(AR) rcs $@ $^
sqlite3.o: generated/sqlite3.c
\t$(COMPILE)
shell.o: generated/shell.c
\t$(COMPILE) -Dmain=sqlite_shell_main
speedtest1.o: test/speedtest1.c
\t$(COMPILE) -Dmain=sqlite_speedtest1_main
";

pub const SQLITE: Recipe = Recipe {
    package: Package {
        name: "sqlite3",
        version: "3.40.1",
        extension: "tar.xz",
        sha256: "aaa776260ab4dc976db34aa7891819484c8676b5b2783123ebc6301e2ca5d655",
        // Debian packs the source tree itself, so only Debian has the file with this hash.
        url: "",
    },
    overlay: &[("archive.mk", MAKEFILE)],
    omitted: &[],
    steps: &[
        Step::Host {
            script: GENERATE,
            tools: &[
                MissingTool { tool: "tclsh", package: "tcl" },
                MissingTool { tool: "cc", package: "gcc" },
            ],
        },
        Step::Make { folder: "", arguments: &["--file=archive.mk"] },
    ],
    outputs: &["sqlite.a"],
};
