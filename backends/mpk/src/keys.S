// Each edge has two secrets, and each of its ends a copy of both.
.set CALL_SECRET, 0
.set RETURN_SECRET, 8

// Changes the keys to `pkru`, or goes to `refused`. Overwrites rax, and zeroes rcx, rdx and `scratch`.
//
// Keys do not govern instruction fetch, so anyone can arrive at the WRPKRU, with any registers.
// Nothing is stored, and no stack is used, until both checks have passed.
.macro switch_keys pkru, leaving_secret, entered_secret, refused, scratch=r11
    mov \scratch, [rip + \leaving_secret]
    xor ecx, ecx
    xor edx, edx
    mov eax, \pkru
    wrpkru
    // Protects every compartment from one that chose its own keys.
    cmp eax, \pkru
    jne \refused
    // Protects the entered side from anyone who could not read the leaving side's memory.
    xor \scratch, [rip + \entered_secret]
    jnz \refused
.endm
