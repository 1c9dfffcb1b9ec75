//! redis-server, on musl's allocator, without TLS or systemd.

use super::{Package, Recipe, Step};

/// Redis's makefile can only link the server, so this adds a target that stops short of that.
const ARCHIVE_RULE: &str = "\
include Makefile
redis-server.a: $(REDIS_SERVER_OBJ)
\t$(AR) rcs $@ $^
";

pub const REDIS: Recipe = Recipe {
    package: Package {
        name: "redis",
        version: "7.0.15",
        extension: "tar.gz",
        sha256: "4b1dc4ee6d622a09fff9c6777191209750fb5e5a725ef78ea012d6eef4c22982",
        // Debian ships the tag's archive, which is not the same file as the release on redis.io.
        url: "https://github.com/redis/redis/archive/refs/tags/7.0.15.tar.gz",
    },
    overlay: &[("src/archive.mk", ARCHIVE_RULE)],
    omitted: &[],
    steps: &[
        Step::Make { folder: "deps/hiredis", arguments: &["libhiredis.a"] },
        Step::Make { folder: "deps/hdr_histogram", arguments: &["libhdrhistogram.a"] },
        Step::Make {
            folder: "deps/lua/src",
            arguments: &[
                // What deps/Makefile passes. It cannot be used, as it also links Lua's programs.
                "CFLAGS=-DLUA_ANSI -DENABLE_CJSON_GLOBAL -DREDIS_STATIC= -DLUA_USE_MKSTEMP",
                "AR=$(ARCHIVER) rc",
                "liblua.a",
            ],
        },
        Step::Make {
            folder: "src",
            arguments: &[
                "--file=archive.mk",
                // These would rebuild the dependencies, and preprocess every file a second time.
                "--old-file=.make-prerequisites",
                "--old-file=Makefile.dep",
                // Use the command table that the release ships.
                "PYTHON=",
                "MALLOC=libc",
                "BUILD_TLS=no",
                "USE_SYSTEMD=no",
                "redis-server.a",
            ],
        },
    ],
    outputs: &[
        "src/redis-server.a",
        "deps/hiredis/libhiredis.a",
        "deps/lua/src/liblua.a",
        "deps/hdr_histogram/libhdrhistogram.a",
    ],
};
