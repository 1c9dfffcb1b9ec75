// The two sides of one gate, which record their registers. Names in braces are filled in.

.section .bss.sides, "aw", @nobits
.p2align 12
.globl caller_page, callee_pages, caisson.public
caller_page:
{caller_secrets}: .zero 16
{caller_tops}: .zero 4080
callee_pages:
{callee_secrets}: .zero 16
{callee_tops}: .zero 16368
caisson.public: .zero 4096
{edge}: .zero 8

.macro record snapshot
    .set place, 0
    .irp register, rax,rbx,rcx,rdx,rsi,rdi,rbp,rsp,r8,r9,r10,r11,r12,r13,r14,r15
    mov [rip + \snapshot + place], \register
    .set place, place + 8
    .endr
    .irp index, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15
    movq qword ptr [rip + \snapshot + 128 + 8 * \index], xmm\index
    .endr
    xor ecx, ecx
    rdpkru
    mov [rip + \snapshot + 256], rax
.endm

// Leaves `mark` in the vector registers and in `registers`.
.macro soil mark, registers:vararg
    .irp register, rax,\registers
    mov \register, \mark
    .endr
    .irp index, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15
    movq xmm\index, rax
    .endr
.endm

// Calls the gate with the arguments 1 to 5, under the PKRU in edi.
function call_gate
    .irp register, rbp,rbx,r12,r13,r14,r15,rax
    push \register
    .endr
    mov eax, edi
    xor ecx, ecx
    xor edx, edx
    wrpkru
    record BEFORE
    soil {caller_mark}, rbx,rbp,r9,r10,r11,r12,r13,r14,r15
    mov edi, 1
    mov esi, 2
    mov edx, 3
    mov ecx, 4
    mov r8d, 5
    call {trampoline}
    record AFTER
    .irp register, rax,r15,r14,r13,r12,rbx,rbp
    pop \register
    .endr
    ret
end_function call_gate

// Answers 6 and 7.
function {entry}
    record INSIDE
    lea rax, [rip + {edge}]
    mov [rip + EDGE_ADDRESS], rax
    soil {callee_mark}, rcx,rsi,rdi,r8,r9,r10,r11
    .if {soil_saved}
    soil {callee_mark}, rbx,rbp,r12,r13,r14,r15
    .endif
    mov eax, 6
    mov edx, 7
    ret
end_function {entry}
