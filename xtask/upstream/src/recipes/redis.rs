//! redis-server, on libc's allocator, without TLS or systemd.

use super::{Package, Recipe, Step};

/// Redis's makefile can only link the server, so this adds a target that stops short of that.
///
/// It also keeps the image small. What every request runs is compiled for speed, what administers a
/// server for size alone, and the rest for size where that costs little.
const ARCHIVE_RULE: &str = "\
include Makefile
FAST = db dict listpack lzf_c lzf_d networking siphash t_string zmalloc
SMALL = acl aof cluster config debug eval functions latency lolwut lolwut5 lolwut6 memtest module \
    redis-check-aof redis-check-rdb replication sentinel setproctitle sparkline syscheck
export CAISSON_LEVEL = -Os
$(FAST:=.o): CAISSON_LEVEL = -O2
$(SMALL:=.o): CAISSON_LEVEL = -Oz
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
        Step::Make { folder: "deps/hiredis", arguments: &["CAISSON_LEVEL=-Oz", "libhiredis.a"] },
        Step::Make {
            folder: "deps/hdr_histogram",
            arguments: &["CAISSON_LEVEL=-Os", "libhdrhistogram.a"],
        },
        Step::Make {
            folder: "deps/lua/src",
            arguments: &[
                // What deps/Makefile passes. It cannot be used, as it also links Lua's programs.
                "CFLAGS=-DLUA_ANSI -DENABLE_CJSON_GLOBAL -DREDIS_STATIC= -DLUA_USE_MKSTEMP",
                "AR=$(ARCHIVER) rc",
                "CAISSON_LEVEL=-Os",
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
                // Otherwise it puts each block's size in front of it.
                "REDIS_CFLAGS=-DUSE_MALLOC_USABLE_SIZE",
                "BUILD_TLS=no",
                "USE_SYSTEMD=no",
                "redis-server.a",
            ],
        },
        Step::Merge {
            inputs: &[
                "src/redis-server.a",
                "deps/hiredis/libhiredis.a",
                "deps/lua/src/liblua.a",
                "deps/hdr_histogram/libhdrhistogram.a",
            ],
            output: "redis.a",
        },
    ],
    outputs: &["redis.a"],
};
