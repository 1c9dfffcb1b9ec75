/* A system call that no C library has a part in. An error is its negated errno. */
#pragma once
#include <sys/syscall.h>

static inline long raw(long number, long first, long second, long third) {
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(first), "S"(second), "d"(third)
                     : "rcx", "r11", "memory");
    return number;
}
