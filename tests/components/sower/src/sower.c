/* Each function has sequences in another kind of place. */
#include <stdint.h>

#define APART __attribute__((noinline))
#define FUNCTION(name, body) \
    __asm__(".section .text." #name ", \"ax\"\n.globl " #name "\n.type " #name ", @function\n" \
            #name ":\n" body "\n.size " #name ", . - " #name "\n.text")

FUNCTION(write_root, "mov %rdi, %cr3; wrmsr; ret");
FUNCTION(read_table, "mov 1f(%rip), %eax; ret; 1: .long 0x300fb8, 0");

/* More than fit in the first room for patches. */
FUNCTION(crowded, "mov %rdi, %rax\n.rept 600\nxor $0x230f, %rax; rol $15, %rax; add %esi, %eax\n.endr\nret");
uint64_t crowded(uint64_t value, uint32_t step);

/* The distance is 0x000f0000 or a little more, and a PUSH follows it. */
FUNCTION(far_away, "lea 1f + 0xf0000(%rip), %rax; push %rax; pop %rax\n"
                   "1: lea 1b(%rip), %rdx; sub %rdx, %rax; ret");
uint64_t far_away(void);

static volatile uint8_t bytes[0x4000];

static APART uint64_t in_operands(volatile uint8_t *base, uint64_t value) {
    base[0xf] = 0x30;
    base[0x220f] = value;
    *(volatile uint16_t *)(base + 2) = 0x300f;
    return value + base[0xf] + base[0x220f] + base[3];
}

static APART uint64_t in_cases(unsigned which, uint64_t value) {
    switch (which % 8) {
    case 0: value ^= 0xd1010f; /* Falls through, as do the rest. */
    case 1: value *= 0x220f;
    case 2: value += 0x18010f;
    case 3: value ^= 0x28ae0f;
    case 4: value -= value > 0xef010f;
    case 5: value |= 0xd8000f;
    case 6: value += 0x0f30000000000f23;
    }
    return value;
}

/* Under `cfi`, the hash of the first one's type has 0F 23, and that of the second 0F 30 once negated. */
struct seed4395 { int value; };
struct seed3266 { int value; };
static int in_hash(struct seed4395 it) { return it.value + 1; }
static int in_check(struct seed3266 it) { return it.value + 2; }
static int (*volatile first)(struct seed4395) = in_hash;
static int (*volatile second)(struct seed3266) = in_check;

uint64_t sown(uint64_t seed) {
    uint64_t value = in_operands(bytes, crowded(seed, seed >> 7)) + far_away();
    for (unsigned which = 0; which < 8; which++) value = in_cases(which + seed, value);
    return value + first((struct seed4395){value & 0xff}) + second((struct seed3266){value & 0xf});
}
