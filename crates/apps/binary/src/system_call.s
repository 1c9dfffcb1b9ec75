// Only r11 is free, the flags are live, and the program's stack may be tiny or unmapped. So this
// thread's place in the application's stacks, which are the plan's first, is found by moves alone.
    movabs r11, {IMAGE_BASE} / 8
    mov r11w, word ptr [rip + caisson.public + {THREAD}]
    mov r11, [r11 * 8 + caisson.tops.s0 - {IMAGE_BASE}]
// The word below the top is where the monitor looks for a gate's mark.
    mov [r11 - 24], rsp
    lea rsp, [r11 - 24]
    pushfq
    push rcx
    push rax
    .irp register, r9,r8,r10,rdx,rsi,rdi
    push \register
    .endr
    push rbp
    mov rbp, rsp
.set .Larguments, 8
.set .Lnumber, 56
.set .Lresume, 64
.set .Lflags, 72
.set .Lprogram_stack, 80
// Where rsp then points: 32 vectors, 8 masks, and which bits of the first 16 were kept.
.set .Lmasks, 32 * 64
.set .Lwide, .Lmasks + 8 * 8

// A trap keeps these, and a gate does not.
    test dword ptr [rbp + .Lflags], {UNUSUAL_FLAGS}
    jnz .Ltrap
    fnstsw ax
    test eax, {X87_TOP}
    jnz .Ltrap

    sub rsp, .Lwide + 8
    and rsp, -64
    mov dword ptr [rsp + .Lwide], 0
    mov eax, [rip + caisson.public + {VECTOR_FEATURES}]
    test al, {HAS_AVX512}
    jz .Lsave_avx
    .irp n, 0,1,2,3,4,5,6,7
    kmovq [rsp + .Lmasks + 8 * \n], k\n
    .endr
    .irp n, 16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31
    vmovaps [rsp + 64 * \n], zmm\n
    .endr
// Upper halves that are all zero are left so: loading them would slow the program's SSE code.
    vporq zmm16, zmm0, zmm1
    vporq zmm17, zmm2, zmm3
    vpternlogq zmm16, zmm4, zmm5, 0xfe
    vpternlogq zmm17, zmm6, zmm7, 0xfe
    vpternlogq zmm16, zmm8, zmm9, 0xfe
    vpternlogq zmm17, zmm10, zmm11, 0xfe
    vpternlogq zmm16, zmm12, zmm13, 0xfe
    vpternlogq zmm17, zmm14, zmm15, 0xfe
    vporq zmm16, zmm16, zmm17
    vptestmq k0, zmm16, zmm16
    kmovw eax, k0
    test al, 0xfc
    jnz .Lsave_512
.Lsave_128:
    .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15
    movaps [rsp + 16 * \n], xmm\n
    .endr

.Lcall:
    mov rdi, [rbp + .Lnumber]
    lea rsi, [rbp + .Larguments]
    call {dispatch}

    mov ecx, [rip + caisson.public + {VECTOR_FEATURES}]
    cmp dword ptr [rsp + .Lwide], 0
    jne .Lload_wide
    test cl, {HAS_AVX}
    jz .Lload_128
    vzeroupper
.Lload_128:
    .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15
    movaps xmm\n, [rsp + 16 * \n]
    .endr
    test cl, {HAS_AVX512}
    jz .Lloaded
.Lload_rest:
    .irp n, 16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31
    vmovaps zmm\n, [rsp + 64 * \n]
    .endr
    .irp n, 0,1,2,3,4,5,6,7
    kmovq k\n, [rsp + .Lmasks + 8 * \n]
    .endr
.Lloaded:
    cmp rax, {TRAP}
    je .Ltrap
    mov rcx, rax

// rcx holds the program's rax. The flags come back without POPF, which is slow.
.Lleave:
    mov r11, [rbp + .Lflags]
    bt r11d, {OVERFLOW_FLAG_BIT}
    setc al
    add al, 0x7f
    mov ah, [rbp + .Lflags]
    sahf
    mov rax, rcx
    mov rsp, rbp
    pop rbp
    .irp register, rdi,rsi,rdx,r10,r8,r9
    pop \register
    .endr
    mov rcx, [rsp + .Lresume - .Lnumber]
    mov rsp, [rsp + .Lprogram_stack - .Lnumber]
    jmp rcx

.Ltrap:
    sub qword ptr [rbp + .Lresume], 2
    mov rcx, [rbp + .Lnumber]
    jmp .Lleave

.Lsave_avx:
    test al, {HAS_AVX}
    jz .Lsave_128
    vmovaps [rsp + .Lmasks], ymm0
    .irp n, 1,2,3,4,5,6,7,8,9,10,11,12,13,14,15
    vorps ymm0, ymm0, ymm\n
    .endr
    vextractf128 xmm0, ymm0, 1
    vptest xmm0, xmm0
    vmovaps ymm0, [rsp + .Lmasks]
    jnz .Lsave_256
    vzeroupper
    jmp .Lsave_128
.Lsave_256:
    .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15
    vmovaps [rsp + 32 * \n], ymm\n
    .endr
    jmp .Lsaved_wide
.Lsave_512:
    .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15
    vmovaps [rsp + 64 * \n], zmm\n
    .endr
.Lsaved_wide:
    mov dword ptr [rsp + .Lwide], 1
    vzeroupper
    jmp .Lcall

.Lload_wide:
    test cl, {HAS_AVX512}
    jnz .Lload_512
    .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15
    vmovaps ymm\n, [rsp + 32 * \n]
    .endr
    jmp .Lloaded
.Lload_512:
    .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15
    vmovaps zmm\n, [rsp + 64 * \n]
    .endr
    jmp .Lload_rest
