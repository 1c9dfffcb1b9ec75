/* A PVH kernel that ends QEMU at once: the least that a boot can take. */

.section .note.Xen, "a", @note
    .balign 4
    .long 4, 8, 18  /* name bytes, value bytes, XEN_ELFNOTE_PHYS32_ENTRY */
    .asciz "Xen"
    .quad _start

.text
.code32
.globl _start
_start:
    movb $(EXIT_VALUE), %al
    outb %al, $(EXIT_PORT)
    hlt
