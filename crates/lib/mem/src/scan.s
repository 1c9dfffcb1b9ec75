# Comparing and measuring, with SSE2 alone.

# int memcmp(const void *left = rdi, const void *right = rsi, size_t bytes = rdx)
#
# It reads no byte outside either range.
.pushsection .text.caisson_memcmp, "ax", @progbits
.globl caisson_memcmp
.type caisson_memcmp, @function
.p2align 6
caisson_memcmp:
    .cfi_startproc
    xor ecx, ecx
    cmp rdx, 16
    jb .Lcompare_under_16
    sub rdx, 16
# rcx is the offset of this block, and rdx of the last, which may overlap the one before it.
.Lcompare_block:
    movups xmm0, [rdi + rcx]
    movups xmm1, [rsi + rcx]
    pcmpeqb xmm0, xmm1
    pmovmskb eax, xmm0
    xor eax, 0xffff
    jnz .Lcompare_found
    add rcx, 16
    cmp rcx, rdx
    jb .Lcompare_block
    mov rcx, rdx
    movups xmm0, [rdi + rcx]
    movups xmm1, [rsi + rcx]
    pcmpeqb xmm0, xmm1
    pmovmskb eax, xmm0
    xor eax, 0xffff
    jnz .Lcompare_found
    ret
# Bit N of rax is set if the bytes at rcx + N differ.
.Lcompare_found:
    bsf eax, eax
.Lcompare_byte:
    add rcx, rax
    movzx eax, byte ptr [rdi + rcx]
    movzx edx, byte ptr [rsi + rcx]
    sub eax, edx
    ret

.Lcompare_under_16:
    cmp edx, 8
    jb .Lcompare_under_8
    mov rax, [rdi]
    xor rax, [rsi]
    jnz .Lcompare_word
    lea ecx, [rdx - 8]
    mov rax, [rdi + rcx]
    xor rax, [rsi + rcx]
    jnz .Lcompare_word
    ret
.Lcompare_under_8:
    cmp edx, 4
    jb .Lcompare_under_4
    mov eax, [rdi]
    xor eax, [rsi]
    jnz .Lcompare_word
    lea ecx, [rdx - 4]
    mov eax, [rdi + rcx]
    xor eax, [rsi + rcx]
    jnz .Lcompare_word
    ret
# rax holds the bits in which the words at rcx differ.
.Lcompare_word:
    bsf rax, rax
    shr eax, 3
    jmp .Lcompare_byte

.Lcompare_under_4:
    xor eax, eax
.Lcompare_next:
    cmp ecx, edx
    je .Lcompare_done
    movzx eax, byte ptr [rdi + rcx]
    movzx r8d, byte ptr [rsi + rcx]
    inc ecx
    sub eax, r8d
    jz .Lcompare_next
.Lcompare_done:
    ret
    .cfi_endproc
.size caisson_memcmp, . - caisson_memcmp
.popsection

# size_t strlen(const char *text = rdi)
#
# It reads aligned blocks, which never reach into a page that the string does not touch.
.pushsection .text.caisson_strlen, "ax", @progbits
.globl caisson_strlen
.type caisson_strlen, @function
.p2align 6
caisson_strlen:
    .cfi_startproc
    mov rdx, rdi
    and rdx, -16
    mov ecx, edi
    and ecx, 15
    pxor xmm0, xmm0
    pcmpeqb xmm0, [rdx]
    pmovmskb eax, xmm0
    shr eax, cl
    bsf eax, eax
    jz .Llength_search
    ret
.Llength_search:
    pxor xmm0, xmm0
# xmm0 stays zero for as long as no byte matches.
.p2align 4
.Llength_block:
    add rdx, 16
    pcmpeqb xmm0, [rdx]
    pmovmskb eax, xmm0
    test eax, eax
    jz .Llength_block
    bsf eax, eax
    sub rdx, rdi
    add rax, rdx
    ret
    .cfi_endproc
.size caisson_strlen, . - caisson_strlen
.popsection
