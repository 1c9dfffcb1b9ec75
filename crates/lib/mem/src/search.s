# Searching and comparing text, with SSE2 alone.
#
# The searches read aligned blocks, which never reach into a page that holds no byte of theirs.

# Fills xmm1 with the byte in sil. Leaves in rdi the block that holds rdi, and in ecx how far in it was.
.macro begin_search
    movd xmm1, esi
    punpcklbw xmm1, xmm1
    pshuflw xmm1, xmm1, 0
    pshufd xmm1, xmm1, 0
    mov ecx, edi
    and ecx, 15
    and rdi, -16
.endm

# Sets bit N of eax if byte N of the block at rdi is the one in xmm1, or zero.
.macro find_byte_or_end
    movdqa xmm0, [rdi]
    movdqa xmm2, xmm0
    pxor xmm0, xmm1
    pminub xmm0, xmm2
    pcmpeqb xmm0, xmm3
    pmovmskb eax, xmm0
.endm

# char *strchrnul(const char *text = rdi, int byte = esi), and strchr, which gives null at the end.
.irp name, strchrnul, strchr
.pushsection .text.caisson_\name, "ax", @progbits
.globl caisson_\name
.type caisson_\name, @function
.p2align 6
caisson_\name:
    .cfi_startproc
    begin_search
    pxor xmm3, xmm3
    find_byte_or_end
    shr eax, cl
    shl eax, cl
    test eax, eax
    jnz 3f
2:
    add rdi, 16
    find_byte_or_end
    test eax, eax
    jz 2b
3:
    bsf eax, eax
    add rax, rdi
.ifc \name, strchr
    xor edx, edx
    cmp [rax], sil
    cmovne rax, rdx
.endif
    ret
    .cfi_endproc
.size caisson_\name, . - caisson_\name
.popsection
.endr

# void *memchr(const void *start = rdi, int byte = esi, size_t bytes = rdx)
#
# `bytes` may be larger than the object, if the byte is in it.
.pushsection .text.caisson_memchr, "ax", @progbits
.globl caisson_memchr
.type caisson_memchr, @function
.p2align 6
caisson_memchr:
    .cfi_startproc
    test rdx, rdx
    jz .Lmemchr_none
    begin_search
    # rdx becomes the bytes left from the block's start, or all that there can be.
    add rdx, rcx
    sbb rax, rax
    or rdx, rax
    movdqa xmm0, [rdi]
    pcmpeqb xmm0, xmm1
    pmovmskb eax, xmm0
    shr eax, cl
    shl eax, cl
    test eax, eax
    jnz .Lmemchr_found
.Lmemchr_block:
    sub rdx, 16
    jbe .Lmemchr_none
    add rdi, 16
    movdqa xmm0, [rdi]
    pcmpeqb xmm0, xmm1
    pmovmskb eax, xmm0
    test eax, eax
    jz .Lmemchr_block
.Lmemchr_found:
    bsf eax, eax
    cmp rax, rdx
    jae .Lmemchr_none
    add rax, rdi
    ret
.Lmemchr_none:
    xor eax, eax
    ret
    .cfi_endproc
.size caisson_memchr, . - caisson_memchr
.popsection

# Makes the byte in the register lower case, if it is one of ASCII's capitals. musl knows no others.
.macro fold wide, narrow
    lea r8d, [\wide - 0x41]
    lea r9d, [\wide + 0x20]
    cmp r8d, 26
    cmovb \narrow, r9d
.endm

# int strncasecmp(const char *left = rdi, const char *right = rsi, size_t bytes = rdx), and
# strcasecmp, which has no limit.
.pushsection .text.caisson_strcasecmp, "ax", @progbits
.globl caisson_strcasecmp, caisson_strncasecmp
.type caisson_strcasecmp, @function
.type caisson_strncasecmp, @function
.p2align 6
caisson_strcasecmp:
    .cfi_startproc
    mov rdx, -1
.size caisson_strcasecmp, . - caisson_strcasecmp
caisson_strncasecmp:
    xor eax, eax
.Lcase_next:
    sub rdx, 1
    jb .Lcase_done
    movzx eax, byte ptr [rdi]
    movzx ecx, byte ptr [rsi]
    inc rdi
    inc rsi
    fold rax, eax
    fold rcx, ecx
    sub eax, ecx
    jnz .Lcase_done
    test ecx, ecx
    jnz .Lcase_next
.Lcase_done:
    ret
    .cfi_endproc
.size caisson_strncasecmp, . - caisson_strncasecmp
.popsection

.purgem begin_search
.purgem find_byte_or_end
.purgem fold
