/* Write-protected regions, for the C of a component whose manifest has
 * [package.metadata.caisson.protected]. Each call returns 0, or a negative CAISSON_REGION_ error. */

#ifndef CAISSON_PROTECTED_H
#define CAISSON_PROTECTED_H

#include <stddef.h>
#include <stdint.h>

enum { CAISSON_REGION_DENIED = -1, CAISSON_REGION_INVALID = -2, CAISSON_REGION_NO_ROOM = -3 };

#define CAISSON_ANY 0, ""
#define CAISSON_WRITE_ONCE 1, ""
#define CAISSON_APPEND_ONLY 2, ""
#define CAISSON_WRITE_LOGGED 3, ""
#define CAISSON_OWN_POLICY(name) 4, name

/* As the offset of a write: the end of what an append-only region holds. */
#define CAISSON_TAIL SIZE_MAX

typedef uint64_t caisson_region;

/* These two are abi::protected::{Shape, Declaration}. */
struct caisson_shape {
    uint64_t bytes, policy;
    char policy_name[32];
};

struct caisson_declaration {
    const volatile void *start;
    struct caisson_shape shape;
    const char *name;
    size_t name_length;
};

/* Declares a region of zeros, CAISSON_REGION(name), and `name`, by which it is read as a `type`. */
#define CAISSON_DECLARE(type, name, ...)                                                            \
    __attribute__((section("caisson_protected"))) static volatile __typeof__(type) name##_bytes;    \
    static const volatile __typeof__(type) *const name = &name##_bytes;                             \
    __attribute__((section("caisson_declarations"), aligned(8)))                                    \
    static const struct caisson_declaration name##_declaration = {                                  \
        &name##_bytes, {sizeof(type), __VA_ARGS__}, #name, sizeof #name - 1}

#define CAISSON_REGION(name) ((caisson_region)&name##_declaration)

/* abi::call::Call::Region, and abi::protected::Operation. */
enum { CAISSON_REGION_CALL = 43, CAISSON_ALLOCATE = 0, CAISSON_FREE = 1, CAISSON_WRITE = 2 };

long caisson_monitor(long, long, uint64_t, uint64_t, const void *, size_t) __asm__("caisson.monitor");

static inline int caisson_region_allocate(struct caisson_shape shape, caisson_region *region,
                                          const volatile void **start) {
    long made = caisson_monitor(CAISSON_REGION_CALL, CAISSON_ALLOCATE, (uint64_t)&shape,
                                (uint64_t)start, 0, 0);
    if (made < 0) return (int)made;
    *region = (caisson_region)made;
    return 0;
}

static inline int caisson_region_free(caisson_region region) {
    return (int)caisson_monitor(CAISSON_REGION_CALL, CAISSON_FREE, region, 0, 0, 0);
}

static inline int caisson_region_write(caisson_region region, size_t offset, const void *bytes,
                                       size_t count) {
    long place = caisson_monitor(CAISSON_REGION_CALL, CAISSON_WRITE, region, offset, bytes, count);
    return place < 0 ? (int)place : 0;
}

#endif
