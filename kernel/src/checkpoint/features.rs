//! The features of the CPU that a program may have found at its start, and counts on from then.

use alloc::string::String;
use core::arch::x86_64::{__cpuid, __cpuid_count};

use abi::context::VECTOR_COMPONENTS;

use crate::{cpu, report};

/// The bits of CPUID that stand for instructions of ring 3 (Intel SDM volume 2, table 3-8), with
/// their names in /proc/cpuinfo. They are in the order of [`Features::words`].
const NAMED: [(&[u8], &str); 8] = [
    (
        &[0, 1, 9, 12, 13, 19, 20, 22, 23, 25, 28, 29, 30],
        "pni pclmulqdq ssse3 fma cx16 sse4_1 sse4_2 movbe popcnt aes avx f16c rdrand",
    ),
    (
        &[3, 5, 8, 11, 16, 17, 18, 19, 21, 23, 24, 28, 29, 30, 31],
        "bmi1 avx2 bmi2 rtm avx512f avx512dq rdseed adx avx512ifma clflushopt clwb avx512cd sha_ni \
         avx512bw avx512vl",
    ),
    (
        &[1, 5, 6, 8, 9, 10, 11, 12, 14, 22, 27, 28],
        "avx512vbmi waitpkg avx512_vbmi2 gfni vaes vpclmulqdq avx512_vnni avx512_bitalg \
         avx512_vpopcntdq rdpid movdiri movdir64b",
    ),
    (&[8, 14, 23], "avx512_vp2intersect serialize avx512_fp16"),
    (&[0, 1, 2, 4, 5, 23], "sha512 sm3 sm4 avx_vnni avx512_bf16 avx_ifma"),
    (&[0, 1, 2], "xsaveopt xsavec xgetbv1"),
    (&[0, 5, 6, 11, 16], "lahf_lm abm sse4a xop fma4"),
    (&[27], "rdtscp"),
];

/// The first XSAVE component whose place is not the same on every CPU.
const FIRST_MOVABLE_COMPONENT: u32 = 2;

#[derive(Clone, Copy)]
pub struct Features {
    words: [u32; NAMED.len()],
    /// Where XSAVE puts each of the application's components, or zero for one that is not enabled.
    offsets: [u32; 8],
}

impl Features {
    pub fn read() -> Self {
        // Each platform needs leaves 7 and 0xd to start, and a subleaf that is absent reads as zero.
        let (basic, seventh, extended) = (__cpuid(1), __cpuid_count(7, 0), __cpuid(0x8000_0001));
        let (more, xsave) = (__cpuid_count(7, 1).eax, __cpuid_count(0xd, 1).eax);
        let offset = |component: u32| {
            let enabled = cpu::xcr0() & VECTOR_COMPONENTS & 1 << component != 0;
            let movable = enabled && component >= FIRST_MOVABLE_COMPONENT;
            if movable { __cpuid_count(0xd, component).ebx } else { 0 }
        };
        Self {
            words: [
                basic.ecx,
                seventh.ebx,
                seventh.ecx,
                seventh.edx,
                more,
                xsave,
                extended.ecx,
                extended.edx,
            ],
            offsets: core::array::from_fn(|component| offset(component as u32)),
        }
    }

    /// Ends the run unless this CPU can stand in for the one that had these.
    pub fn require(&self) {
        let (here, mut missing) = (Self::read(), String::new());
        for ((bits, names), (saved, now)) in NAMED.iter().zip(self.words.iter().zip(here.words)) {
            let lost =
                bits.iter().zip(names.split(' ')).filter(|it| (saved & !now) >> it.0 & 1 != 0);
            lost.for_each(|(_, name)| missing.extend([" ", name]));
        }
        if !missing.is_empty() {
            report::refuse(format_args!(
                "cannot restore: this CPU lacks features that the saved programs may use:{missing}"
            ));
        }
        if self.offsets.iter().zip(here.offsets).any(|(&saved, now)| saved != 0 && saved != now) {
            report::refuse(format_args!(
                "cannot restore: this CPU does not save its vector registers as the first one did"
            ));
        }
    }
}
