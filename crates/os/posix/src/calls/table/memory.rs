//! The calls about memory.

use super::*;

calls! {
    "Memory" {
        __NR_mmap => plain(mappings::mmap)
            "A file is mapped by copying it: see [Files](files.md#mappings). No `MAP_HUGETLB`, \
             `MAP_32BIT` or `MAP_GROWSDOWN`. Writable and executable at once is `EACCES`.",
        __NR_munmap => plain(mappings::munmap),
        __NR_mprotect => plain(mappings::mprotect) "Not on the linked program's own segments.",
        __NR_mremap => plain(mappings::mremap)
            "Only `MREMAP_MAYMOVE`, which copies. A file's mapping cannot grow.",
        __NR_madvise => plain(mappings::madvise)
            "`MADV_DONTNEED` and `MADV_FREE` free anonymous memory. Advice on access patterns is \
             not used.",
        __NR_msync => plain(mappings::msync),
        __NR_brk => plain(mappings::brk),
    }
}
