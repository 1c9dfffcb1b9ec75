.set .Lx87, 0
.set .Lsse, 1
.set .Lavx, 2
.set .Lopmask, 5
.set .Lzmm_high, 6
.set .Lzmm_extra, 7
// Offsets in an area.
.set .Lmxcsr, 24
.set .Lxmm, 160
.set .Lpresent, 512
.set .Lformat, 520
.set .Lextended, 576

    pushfq
    .irp register, rax,rbx,rcx,rdx,rsi,r8,r9,r10,rbp
    push \register
    .endr
    mov rbp, rsp
    sub rsp, 512
    and rsp, -16
// r8 has the components that are asked for, r9 those that are in the area, and r10 those of this CPU.
    mov r8d, eax
    xor ecx, ecx
    xgetbv
    mov r10d, eax
    and r8d, eax
    mov r9d, [rdi + .Lpresent]

// Only FXRSTOR loads all of the x87 state, so it is given SSE's as that is now.
    bt r8d, .Lx87
    jnc .Lload_mxcsr
    fxsave64 [rsp]
    lea rsi, [rip + {ZEROS}]
    bt r9d, .Lx87
    cmovc rsi, rdi
    .irp at, 0,8,16,32,40,48,56,64,72,80,88,96,104,112,120,128,136,144,152
    mov rax, [rsi + \at]
    mov [rsp + \at], rax
    .endr
    jc 2f
    mov word ptr [rsp], {DEFAULT_X87_CONTROL}
2:  fxrstor64 [rsp]

// In the standard format MXCSR comes with SSE or AVX. In the compacted one it is part of SSE.
.Lload_mxcsr:
    mov eax, [rdi + .Lmxcsr]
    mov ecx, 1 << .Lsse | 1 << .Lavx
    cmp qword ptr [rdi + .Lformat], 0
    jns 2f
    mov ecx, 1 << .Lsse
    test r9d, ecx
    jnz 2f
    mov eax, {DEFAULT_MXCSR}
2:  test r8d, ecx
    jz .Lload_uppers
    mov [rsp], eax
    ldmxcsr [rsp]

// Loading zeros would leave the upper halves in use, which slows the program's SSE code.
.Lload_uppers:
    mov eax, r9d
    not eax
    and eax, r8d
    xor eax, r10d
    test eax, 1 << .Lavx | 1 << .Lzmm_high
    jnz .Lload_avx
    bt r10d, .Lavx
    jnc .Lload_sse
    vzeroupper
    jmp .Lload_sse

.Lload_avx:
    mov ecx, .Lavx
    call .Llocate
    jnc .Lload_zmm_high
    bt r10d, .Lzmm_high
    jc 2f
    .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15
    vinsertf128 ymm\n, ymm\n, [rsi + 16 * \n], 1
    .endr
    jmp .Lload_sse
2:
    .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15
    vinsertf32x4 zmm\n, zmm\n, [rsi + 16 * \n], 1
    .endr

.Lload_zmm_high:
    mov ecx, .Lzmm_high
    call .Llocate
    jnc .Lload_sse
    .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15
    vinsertf64x4 zmm\n, zmm\n, [rsi + 32 * \n], 1
    .endr

// The old encoding leaves the upper halves alone.
.Lload_sse:
    mov ecx, .Lsse
    call .Llocate
    jnc .Lload_masks
    .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15
    movups xmm\n, [rsi + 16 * \n]
    .endr

.Lload_masks:
    mov ecx, .Lopmask
    call .Llocate
    jnc .Lload_zmm_extra
    .irp n, 0,1,2,3,4,5,6,7
    kmovq k\n, [rsi + 8 * \n]
    .endr

.Lload_zmm_extra:
    mov ecx, .Lzmm_extra
    call .Llocate
    jnc .Lrestored
    .irp n, 16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31
    vmovups zmm\n, [rsi + 64 * (\n - 16)]
    .endr

.Lrestored:
    mov rsp, rbp
    .irp register, rbp,r10,r9,r8,rsi,rdx,rcx,rbx,rax
    pop \register
    .endr
    popfq
    ret

// Sets the carry flag if component ecx is asked for, and then points rsi at what it is to hold.
.Llocate:
    bt r8d, ecx
    jnc 5f
    lea rsi, [rip + {ZEROS}]
    bt r9d, ecx
    jnc 4f
    lea rsi, [rdi + .Lxmm]
    cmp ecx, .Lsse
    je 4f
    lea rsi, [rdi + .Lextended]
    cmp ecx, .Lavx
    je 4f
    mov rax, [rdi + .Lformat]
    test rax, rax
    js 2f
// Intel and AMD put the later components of the standard format in different places.
    mov eax, 0xd
    cpuid
    lea rsi, [rdi + rbx]
    jmp 4f
2:  lea rbx, [rip + {SIZES}]
3:  dec ecx
    jz 4f
    bt eax, ecx
    jnc 3b
    movzx edx, word ptr [rbx + rcx * 2]
    add rsi, rdx
    jmp 3b
4:  stc
5:  ret
