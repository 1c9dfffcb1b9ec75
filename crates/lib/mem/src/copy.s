# Copying and filling, with SSE2 alone. QEMU's TCG runs `rep movsb` and `rep stosb` a byte at a
# time, so neither is used.

# void *memmove(void *to = rdi, const void *from = rsi, size_t bytes = rdx)
#
# Up to 128 bytes, it loads the first and the last part, which may overlap, before it stores either.
# So the direction matters only in the loops.
.pushsection .text.caisson_memmove, "ax", @progbits
.globl caisson_memmove
.type caisson_memmove, @function
.p2align 6
caisson_memmove:
    .cfi_startproc
    mov rax, rdi
    cmp rdx, 16
    jb .Lmove_under_16
    movups xmm0, [rsi]
    movups xmm1, [rsi + rdx - 16]
    cmp rdx, 32
    ja .Lmove_over_32
    movups [rdi], xmm0
    movups [rdi + rdx - 16], xmm1
    ret

.Lmove_under_16:
    cmp edx, 8
    jb .Lmove_under_8
    mov rcx, [rsi]
    mov rsi, [rsi + rdx - 8]
    mov [rdi], rcx
    mov [rdi + rdx - 8], rsi
    ret
.Lmove_under_8:
    cmp edx, 4
    jb .Lmove_under_4
    mov ecx, [rsi]
    mov esi, [rsi + rdx - 4]
    mov [rdi], ecx
    mov [rdi + rdx - 4], esi
    ret
.Lmove_under_4:
    cmp edx, 1
    jb .Lmove_done
    movzx ecx, byte ptr [rsi]
    je .Lmove_first_byte
    movzx esi, word ptr [rsi + rdx - 2]
    mov [rdi + rdx - 2], si
.Lmove_first_byte:
    mov [rdi], cl
.Lmove_done:
    ret

.Lmove_over_32:
    movups xmm2, [rsi + 16]
    movups xmm3, [rsi + rdx - 32]
    cmp rdx, 64
    jbe .Lmove_store_64
    movups xmm4, [rsi + 32]
    movups xmm5, [rsi + 48]
    movups xmm6, [rsi + rdx - 48]
    movups xmm7, [rsi + rdx - 64]
    cmp rdx, 128
    ja .Lmove_middle
.Lmove_store_128:
    movups [rdi + 32], xmm4
    movups [rdi + 48], xmm5
    movups [rdi + rdx - 64], xmm7
    movups [rdi + rdx - 48], xmm6
.Lmove_store_64:
    movups [rdi], xmm0
    movups [rdi + 16], xmm2
    movups [rdi + rdx - 32], xmm3
    movups [rdi + rdx - 16], xmm1
    ret

# The first and last 64 bytes wait in xmm0-7 while whole cache lines of the destination are written
# between them. rcx is the next line, r8 the last whole one, and rsi becomes `from - to`.
.Lmove_middle:
    mov r9, rdi
    sub r9, rsi
    sub rsi, rdi
    lea rcx, [rdi + 64]
    and rcx, -64
    lea r8, [rdi + rdx - 64]
    and r8, -64
    mov r10d, 64
    cmp r9, rdx
    jae .Lmove_lines
    # The destination starts inside the source, so go from the last line down.
    mov r9, rcx
    mov rcx, r8
    mov r8, r9
    neg r10
.Lmove_lines:
    add r8, r10
.p2align 4
.Lmove_line:
    movups xmm8, [rcx + rsi]
    movups xmm9, [rcx + rsi + 16]
    movups xmm10, [rcx + rsi + 32]
    movups xmm11, [rcx + rsi + 48]
    movaps [rcx], xmm8
    movaps [rcx + 16], xmm9
    movaps [rcx + 32], xmm10
    movaps [rcx + 48], xmm11
    add rcx, r10
    cmp rcx, r8
    jne .Lmove_line
    jmp .Lmove_store_128
    .cfi_endproc
.size caisson_memmove, . - caisson_memmove
.popsection

# void *memset(void *to = rdi, int byte = esi, size_t bytes = rdx)
.pushsection .text.caisson_memset, "ax", @progbits
.globl caisson_memset
.type caisson_memset, @function
.p2align 6
caisson_memset:
    .cfi_startproc
    mov rax, rdi
    movzx esi, sil
    movabs rcx, 0x0101010101010101
    imul rsi, rcx
    cmp rdx, 16
    jb .Lset_under_16
    movq xmm0, rsi
    punpcklqdq xmm0, xmm0
    movups [rdi], xmm0
    movups [rdi + rdx - 16], xmm0
    cmp rdx, 32
    jbe .Lset_done
    movups [rdi + 16], xmm0
    movups [rdi + rdx - 32], xmm0
    cmp rdx, 64
    jbe .Lset_done
    movups [rdi + 32], xmm0
    movups [rdi + 48], xmm0
    movups [rdi + rdx - 64], xmm0
    movups [rdi + rdx - 48], xmm0
    cmp rdx, 128
    jbe .Lset_done
    # Both ends are written. Whole cache lines cover the rest.
    lea rdx, [rdi + rdx - 64]
    add rdi, 64
    and rdi, -64
.p2align 4
.Lset_line:
    movaps [rdi], xmm0
    movaps [rdi + 16], xmm0
    movaps [rdi + 32], xmm0
    movaps [rdi + 48], xmm0
    add rdi, 64
    cmp rdi, rdx
    jb .Lset_line
.Lset_done:
    ret

.Lset_under_16:
    cmp edx, 8
    jb .Lset_under_8
    mov [rdi], rsi
    mov [rdi + rdx - 8], rsi
    ret
.Lset_under_8:
    cmp edx, 4
    jb .Lset_under_4
    mov [rdi], esi
    mov [rdi + rdx - 4], esi
    ret
.Lset_under_4:
    cmp edx, 1
    jb .Lset_done
    mov [rdi], sil
    je .Lset_done
    mov [rdi + rdx - 2], si
    ret
    .cfi_endproc
.size caisson_memset, . - caisson_memset
.popsection
