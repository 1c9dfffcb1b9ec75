# The names that compilers emit calls to.

.weak memcpy, memmove, memset, memcmp, bcmp, strlen
.set memcpy, caisson_memmove
.set memmove, caisson_memmove
.set memset, caisson_memset
.set memcmp, caisson_memcmp
.set bcmp, caisson_memcmp
.set strlen, caisson_strlen

# The prebuilt `core` and `alloc` name these, but a panic aborts, so nothing reaches them.
.pushsection .text.caisson_no_unwinding, "ax", @progbits
.weak rust_eh_personality, _Unwind_Resume
.type rust_eh_personality, @function
.type _Unwind_Resume, @function
rust_eh_personality:
_Unwind_Resume:
    ud2
.popsection
