// A compartment calls the monitor like a C function of six words.

// The monitor runs in ring 0, and believes the index only if PKRU agrees with it.
.macro ring_monitor_stub name, index, section=.text
    function \name, \section
    mov r10, rcx
    mov eax, \index
    syscall
    ret
    end_function \name
.endm

// The same from ring 0, through a nested monitor's entry gate.
.macro nested_monitor_stub name, index
    function \name
    mov r10, rcx
    mov eax, \index
    lea rcx, [rip + 2f]
    jmp caisson_monitor_entry
2:  ret
    end_function \name
.endm

// The monitor runs in the same process, with every key open. It believes the index because only
// this compartment knows the secret that is checked before it is loaded.
.macro process_monitor_stub name, index, doorway, keyed, pkru, own_secrets, monitor_secrets
    function \name
    push rbx
    mov r10, rdx
    mov r11, rcx
    .if \keyed
    switch_keys 0, \own_secrets+CALL_SECRET, \monitor_secrets+CALL_SECRET, 9f, rbx
    .endif
    mov eax, \index
    lea rcx, [rip + 2f]
    jmp caisson_monitor_entry
2:  pop rbx
    ret
9:  ud2
    end_function \name

    // The monitor arrives with the compartment's registers loaded, but for rax's value in r8 and
    // the address to go on at in r9.
    function \doorway
    .if \keyed
    switch_keys \pkru, \monitor_secrets+RETURN_SECRET, \own_secrets+RETURN_SECRET, 9f
    .endif
    mov rax, r8
    jmp r9
9:  ud2
    end_function \doorway
.endm
