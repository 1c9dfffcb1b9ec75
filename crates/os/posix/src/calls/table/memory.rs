//! The calls about memory.

use super::*;

calls! {
    "Memory" {
        __NR_mmap => plain(mappings::mmap)
            "A file is read when it is mapped: see [Files](files.md#mappings). `MAP_HUGETLB` is \
             `ENOMEM`, and a `MAP_GROWSDOWN` mapping does not grow. Shared and executable is \
             `EACCES`, as is writable and executable without `insecure-writable-code`.",
        __NR_munmap => plain(mappings::munmap),
        __NR_mprotect => plain(mappings::mprotect)
            "Refuses what `mmap` does. Not on the linked program's own segments.",
        __NR_mremap => plain(mappings::mremap)
            "Moving private pages copies them, and is `ENOMEM` for more than the machine's memory.",
        __NR_brk => plain(mappings::brk),
        __NR_madvise => plain(paging::madvise)
            "Advice on huge pages is passed on to the host on `linux`. Advice on access patterns and \
             dumps is not used. No `MADV_MERGEABLE` or \
             `MADV_COLLAPSE`.",
        __NR_msync => plain(paging::msync),
        __NR_mincore => plain(paging::mincore)
            "Nothing is paged out, so every mapped page counts as resident, even if untouched.",
        __NR_mlock => plain(paging::mlock) "`RLIMIT_MEMLOCK` is not enforced.",
        __NR_mlock2 => plain(paging::mlock2),
        __NR_munlock => plain(paging::munlock),
        __NR_mlockall => plain(paging::mlockall) "Always as with `MCL_ONFAULT`.",
        __NR_munlockall => plain(paging::munlockall),
        __NR_process_vm_readv => plain(paging::process_vm_readv) "Only within a sandbox.",
        __NR_process_vm_writev => plain(paging::process_vm_writev) "Only within a sandbox.",
        __NR_pkey_mprotect => plain(mappings::pkey_mprotect) "Only with the key -1.",
        __NR_pkey_alloc => inert(mappings::pkey_alloc) "Always `ENOSPC`, as on a CPU without keys.",
        __NR_pkey_free => inert(mappings::pkey_free) "Always `EINVAL`.",
    }
}
