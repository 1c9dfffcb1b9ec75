//! nginx's HTTP server, with PCRE2 for regular expressions and zlib for gzip, without TLS.

use super::{Package, Recipe, Step};

const PCRE2: Package = Package {
    name: "pcre2",
    version: "10.42",
    extension: "tar.gz",
    sha256: "c33b418e3b936ee3153de2c61cc638e7e4fe3156022a5c77d0711bcbb9d64f1f",
    url: "https://github.com/PCRE2Project/pcre2/releases/download/pcre2-10.42/pcre2-10.42.tar.gz",
};

const ZLIB: Package = Package {
    name: "zlib",
    version: "1.2.13.dfsg",
    extension: "tar.bz2",
    sha256: "71feb7947e3c00ef125f83b79a4e529bde31171e5babe48b391f06758d1ab0a1",
    // Debian repacks the release to leave out files that are not free, so only Debian has this one.
    url: "",
};

/// nginx's makefile would configure both libraries with the program's compiler, whose test programs
/// cannot run. Neither needs configuring: see NON-AUTOTOOLS-BUILD in PCRE2's source. There is no
/// JIT, as no memory is both writable and executable.
const LIBRARY_RULES: &str = "\
PCRE2 = auto_possess chartables compile config context error extuni find_bracket jit_compile \
    match match_data newline ord2utf pattern_info script_run string_utils study substring tables \
    ucd valid_utf xclass
ZLIB = adler32 crc32 deflate trees zutil

all: libpcre2-8.a libz.a
libpcre2-8.a: $(PCRE2:%=pcre2/src/pcre2_%.o)
\t$(AR) rcs $@ $^
libz.a: $(ZLIB:%=zlib/%.o)
\t$(AR) rcs $@ $^

pcre2/src/%.o: CPPFLAGS = -DHAVE_CONFIG_H -DHAVE_MEMMOVE -DSUPPORT_UNICODE -DPCRE2_CODE_UNIT_WIDTH=8
$(PCRE2:%=pcre2/src/pcre2_%.o): pcre2/src/config.h pcre2/src/pcre2.h
%.h: %.h.generic
\tcp $< $@
%.c: %.c.dist
\tcp $< $@
";

pub const NGINX: Recipe = Recipe {
    package: Package {
        name: "nginx",
        version: "1.22.1",
        extension: "tar.gz",
        sha256: "9ebb333a9e82b952acd3e2b4aeb1d4ff6406f72491bab6cd9fe69f0dea737f31",
        url: "https://nginx.org/download/nginx-1.22.1.tar.gz",
    },
    overlay: &[("libraries.mk", LIBRARY_RULES)],
    omitted: &[],
    steps: &[
        Step::Unpack { package: PCRE2, folder: "pcre2" },
        Step::Unpack { package: ZLIB, folder: "zlib" },
        Step::Configure {
            file: "configure",
            arguments: &[
                "--prefix=/etc/nginx",
                "--conf-path=/etc/nginx/nginx.conf",
                "--error-log-path=stderr",
                "--http-log-path=/dev/stdout",
                "--pid-path=/tmp/nginx.pid",
                "--lock-path=/tmp/nginx.lock",
                "--http-client-body-temp-path=/tmp/nginx-body",
                "--http-proxy-temp-path=/tmp/nginx-proxy",
                "--http-fastcgi-temp-path=/tmp/nginx-fastcgi",
                "--http-uwsgi-temp-path=/tmp/nginx-uwsgi",
                "--http-scgi-temp-path=/tmp/nginx-scgi",
                // Otherwise it looks in the build machine's /etc/group.
                "--user=root",
                "--group=root",
                "--with-pcre=pcre2",
                "--with-zlib=zlib",
                "--with-http_gzip_static_module",
                "--with-http_realip_module",
                "--with-http_stub_status_module",
                // Compilers newer than the release have new warnings.
                "--with-cc-opt=-Wno-error",
            ],
        },
        Step::Make { folder: "", arguments: &["--file=libraries.mk"] },
        Step::Make {
            folder: "",
            arguments: &[
                "--file=objs/Makefile",
                "--old-file=pcre2/src/pcre2.h",
                "--old-file=pcre2/.libs/libpcre2-8.a",
                "--old-file=zlib/libz.a",
                // The link step archives its objects instead, and `:` takes the linker's arguments.
                "LINK=$(AR) rcs nginx.a $(filter %.o,$^) && :",
                "binary",
            ],
        },
    ],
    outputs: &["nginx.a", "libpcre2-8.a", "libz.a"],
};
