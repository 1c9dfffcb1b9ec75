// A shared object with just what a C library or Go reads to find a symbol (System V ABI, chapter 5).
// It is linked at 0, and its functions are wherever the image has them: their values wrap round.

.pushsection .rodata.caisson_vdso, "a"
.p2align 12
.globl caisson_vdso
.hidden caisson_vdso
caisson_vdso:
    .byte 0x7f, 'E', 'L', 'F', 2, 1, 1, 0
    .quad 0
    .short 3, 62                            // ET_DYN, EM_X86_64
    .long 1
    .quad 0, .Lvdso_segments - caisson_vdso, 0
    .long 0
    .short 64, 56, 2, 64, 0, 0

.macro vdso_segment kind, start, end, align
    .long \kind, 4                          // PF_R
    .quad \start - caisson_vdso, \start - caisson_vdso, \start - caisson_vdso
    .quad \end - \start, \end - \start, \align
.endm
.Lvdso_segments:
    vdso_segment 1, caisson_vdso, .Lvdso_end, 4096          // PT_LOAD
    vdso_segment 2, .Lvdso_dynamic, .Lvdso_symbols, 8       // PT_DYNAMIC

.set .Lvdso_count, 6
.Lvdso_dynamic:
    .quad 4, .Lvdso_hash - caisson_vdso                     // DT_HASH
    .quad 5, .Lvdso_strings - caisson_vdso                  // DT_STRTAB
    .quad 6, .Lvdso_symbols - caisson_vdso                  // DT_SYMTAB
    .quad 10, .Lvdso_end - .Lvdso_strings                   // DT_STRSZ
    .quad 11, 24                                            // DT_SYMENT
    .quad 14, .Lvdso_soname - .Lvdso_strings                // DT_SONAME
    .quad 0x6ffffff0, .Lvdso_versions - caisson_vdso        // DT_VERSYM
    .quad 0x6ffffffc, .Lvdso_definitions - caisson_vdso     // DT_VERDEF
    .quad 0x6ffffffd, 2                                     // DT_VERDEFNUM
    .quad 0, 0

.macro vdso_symbol name, function
    .long .Lvdso_name_\name - .Lvdso_strings
    .byte 0x12, 0                           // STB_GLOBAL, STT_FUNC
    .short 1
    .quad \function - caisson_vdso, 0
.endm
.Lvdso_symbols:
    .zero 24
    vdso_symbol clock_gettime, {clock_gettime}
    vdso_symbol clock_getres, {clock_getres}
    vdso_symbol gettimeofday, {gettimeofday}
    vdso_symbol time, {time}
    vdso_symbol getcpu, {getcpu}

// One bucket, whose chain holds every symbol.
.Lvdso_hash:
    .long 1, .Lvdso_count, 1
    .long 0, 2, 3, 4, 5, 0

.macro vdso_definition flags, index, hash, name, next
    .short 1, \flags, \index, 1
    .long \hash, 20, \next
    .long \name - .Lvdso_strings, 0
.endm
.Lvdso_definitions:
    vdso_definition 1, 1, 0x0deebfa1, .Lvdso_soname, 28     // VER_FLG_BASE
    vdso_definition 0, 2, 0x03ae75f6, .Lvdso_version, 0

.Lvdso_versions:
    .short 0
    .fill .Lvdso_count - 1, 2, 2

.Lvdso_strings:
    .byte 0
.Lvdso_soname:
    .asciz "linux-vdso.so.1"
.Lvdso_version:
    .asciz "LINUX_2.6"
.irp name, clock_gettime, clock_getres, gettimeofday, time, getcpu
.Lvdso_name_\name:
    .asciz "__vdso_\name"
.endr
.Lvdso_end:
.popsection
