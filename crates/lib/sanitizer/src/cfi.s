// `hash` arrives holding the negated hash that the caller expects. Only it and the flags change.
.macro cfi_stub target, hash, hash32
.globl caisson.cfi.\target
.type caisson.cfi.\target, @function
caisson.cfi.\target:
    add \hash32, dword ptr [\target - 4]
    jnz 2f
    ret
2:  push rbp
    mov rbp, rsp
    push \target
    lea \hash, [rip + caisson.untyped_functions]
    jmp .Lsearch_\hash
.size caisson.cfi.\target, . - caisson.cfi.\target
.endm

// The target is on top of the stack. The list ends with a zero.
.macro cfi_search cursor
.Lsearch_\cursor:
    push rdi
    mov rdi, [rsp + 8]
2:  cmp qword ptr [\cursor], 0
    je 3f
    add \cursor, 8
    cmp rdi, [\cursor - 8]
    jne 2b
    pop rdi
    add rsp, 8
    pop rbp
    ret
3:  and rsp, -16
    call {refuse}
    ud2
.endm

// No relocation leads here until the image is linked, so the section is marked to be retained.
.pushsection .text.caisson.cfi, "axR"
.irp target, rax,rcx,rdx,rbx,rsi,rdi,r8,r9,r11,r12,r13,r14,r15
    cfi_stub \target, r10, r10d
.endr
    cfi_stub r10, r11, r11d
.type caisson.cfi.search, @function
caisson.cfi.search:
    cfi_search r10
    cfi_search r11
.size caisson.cfi.search, . - caisson.cfi.search
.popsection
