# The PVH entry: from 32-bit protected mode to Rust at the image's own address.
# The contract is Xen's docs/misc/pvh.pandoc.

.pushsection .note.Xen, "a", @note
.balign 4
    .long 4, 8, 18                          # name bytes, value bytes, XEN_ELFNOTE_PHYS32_ENTRY
    .asciz "Xen"
    .quad _start - {load_offset}
.popsection

# Writes %ecx page-table entries at %edi. The first is %eax, and each is `step` above the last.
.macro fill_entries step
1:  mov %eax, (%edi)
    add $\step, %eax
    add $8, %edi
    loop 1b
.endm

.pushsection .text.pvh_start, "ax", @progbits
.code32
.globl _start
# Paging is off and there is no stack. %ebx holds the address of the start information throughout.
_start:
    cli
    cld

    # After an INIT the firmware comes here again, to memory that is in use. With no IDT, UD2 ends the machine.
    btsl $0, .Lpvh_entered - {load_offset}
    jnc 1f
    ud2
1:

    # The page tables go after the image, from %ebp to %esp.
    mov $(caisson.image_end - {load_offset} + 4095), %ebp
.if {start_info_bytes}
    # And after what the loader has put there, of which the start information is the last.
    lea {start_info_bytes} + 4095(%ebx), %eax
    cmp %eax, %ebp
    cmovb %eax, %ebp
.endif
    and $-4096, %ebp
    lea -{physical_base}(%ebp), %edx
    shr $12, %edx                           # %edx: pages in the image
    lea 511(%edx), %esi
    shr $9, %esi                            # %esi: last-level tables that they need
    mov %esi, %eax
    shl $12, %eax
    lea {image_tables}(%ebp, %eax), %esp

    # Where there is no RAM, a write changes nothing.
    mov {headroom}(%esp), %eax
    notl {headroom}(%esp)
    cmp {headroom}(%esp), %eax
    notl {headroom}(%esp)
    je pvh_too_little_memory

    mov %ebp, %edi
    mov %esp, %ecx
    sub %ebp, %ecx
    shr $2, %ecx
    xor %eax, %eax
    rep stosl

    # The first 4 GiB at their own addresses, in 2 MiB pages.
    lea {identity_tables} + {table}(%ebp), %eax
    mov %eax, (%ebp)
    lea {identity_tables}(%ebp), %edi
    add $4096, %eax
    mov $4, %ecx
    fill_entries 4096
    lea {identity_tables} + 4096(%ebp), %edi
    mov ${large_page}, %eax
    mov $2048, %ecx
    fill_entries 0x200000

    # The image, open to ring 0 for every use until Rust applies the plan.
    lea {image_directories} + {table}(%ebp), %eax
    mov %eax, {image_root_entry}(%ebp)
    lea {image_directories}(%ebp), %edi
    add $4096, %eax
    lea 511(%esi), %ecx
    shr $9, %ecx
    fill_entries 4096
    lea {image_directories} + 4096(%ebp), %edi
    lea {image_tables} + {table}(%ebp), %eax
    mov %esi, %ecx
    fill_entries 4096
    lea {image_tables}(%ebp), %edi
    mov $({physical_base} + {page}), %eax
    mov %edx, %ecx
    fill_entries 4096

    mov %ebp, %cr3
    mov ${cr4}, %eax
    mov %eax, %cr4
    mov $0xc0000080, %ecx                   # IA32_EFER
    rdmsr
    or ${efer}, %eax
    wrmsr
    mov ${cr0}, %eax
    mov %eax, %cr0
    lgdtl .Lpvh_gdt_pointer - {load_offset}
    ljmp $8, $(.Lpvh_long_mode - {load_offset})

.code64
.Lpvh_long_mode:
    mov %ebx, %edi
    mov %ebp, %esi
    mov %esp, %edx
    movabs $({stack} + {stack_bytes}), %rsp
    movabs ${main}, %rax
    xor %ebp, %ebp
    call *%rax

# These stay beside the code, which is loaded if anything is.
.balign 8
.Lpvh_gdt:
    .quad 0, {code_segment}
.Lpvh_entered:
    .long 0
.Lpvh_gdt_pointer:
    .word 15
    .long .Lpvh_gdt - {load_offset}
.popsection

.purgem fill_entries
