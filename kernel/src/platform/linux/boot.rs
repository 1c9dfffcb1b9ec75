//! From the process's first instruction to the platform-independent start.

use alloc::vec::Vec;
use core::arch::global_asm;
use core::arch::x86_64::{__cpuid, __cpuid_count};
use core::ffi::CStr;

use abi::boot::{MAX_SETTINGS_BYTES, SETTINGS_FD};
use abi::call::Protection;
use abi::layout::PAGE_BYTES;
use abi::plan::{MONITOR_KEY, RegionKind};
use linux_raw_sys::auxvec::{AT_HWCAP2, AT_NULL, AT_SYSINFO_EHDR};
use linux_raw_sys::elf::Elf_Ehdr;
use linux_raw_sys::general::{__NR_pkey_alloc, __NR_read, __NR_uname};
use linux_raw_sys::system::new_utsname;

use super::doorway::{STACK, STACK_BYTES};
use super::{host, io, links, memory, processes, seal, signals, tap, usage};
use crate::memory::READ_WRITE;
use crate::{heap, plan, report, settings, spaces};

/// Room for the settings and for every thread. Pages that are never touched cost nothing.
const HEAP_BYTES: usize = 8 << 20;

/// The first kernel that writes a signal frame whatever the interrupted code's keys allow.
const OLDEST_KERNEL_WITH_KEYS: (u32, u32) = (6, 12);

const CPUID_1_ECX_OSXSAVE: u32 = 1 << 27;
const CPUID_7_ECX_OSPKE: u32 = 1 << 4;
const HWCAP2_FSGSBASE: u64 = 1 << 1;

static mut HEAP: [u8; HEAP_BYTES] = [0; HEAP_BYTES];

global_asm!(
    ".pushsection .text._start, \"ax\"",
    ".globl _start",
    "_start:",
    "call {prepare}",
    "mov rdi, rsp",
    "lea rsp, [rip + {stack} + {stack_bytes}]",
    "call {boot}",
    ".popsection",
    stack = sym STACK,
    stack_bytes = const STACK_BYTES,
    prepare = sym prepare,
    boot = sym boot,
);

/// # Safety
///
/// It must run first, on the stack that Linux started the process with.
unsafe extern "C" fn prepare() {
    let heap = &raw const HEAP as u64;
    // SAFETY: the caller vouches for the stack.
    unsafe { memory::share_statics(heap..heap + HEAP_BYTES as u64) };
}

/// # Safety
///
/// `host_stack` must be the stack pointer that Linux started the process with.
unsafe extern "C" fn boot(host_stack: *const u64) -> ! {
    // SAFETY: this runs once, and nothing else names the array.
    unsafe { heap::init((&raw mut HEAP).cast(), HEAP_BYTES) };
    // SAFETY: the caller vouches for the stack.
    let capabilities = unsafe { auxiliary_value(host_stack, AT_HWCAP2) };
    if __cpuid(1).ecx & CPUID_1_ECX_OSXSAVE == 0 || capabilities & HWCAP2_FSGSBASE == 0 {
        report::refuse(format_args!(
            "this image needs the CPU features xsave and fsgsbase, and Linux 5.14 or later"
        ));
    }
    let settings = read_settings();
    settings::keep(settings);
    tap::attach();
    io::start();
    super::checkpoint::start();
    usage::start();
    if spaces::can_fork() {
        memory::pass_on_text();
    }
    if plan().keys != 0 {
        assign_keys();
    }
    if tap::attached() {
        super::batch::start();
    }
    super::protected::start();
    links::start();
    if spaces::can_fork() {
        processes::start();
    }
    // SAFETY: the caller vouches for the stack.
    remove_vdso(unsafe { auxiliary_value(host_stack, AT_SYSINFO_EHDR) });
    signals::start();
    seal::seal();
    crate::start(settings)
}

/// # Safety
///
/// `stack` must point at `argc`, which the arguments, the environment and the auxiliary vector follow.
unsafe fn auxiliary_value(stack: *const u64, kind: u32) -> u64 {
    // SAFETY: each list ends as the System V ABI says it does.
    unsafe {
        let mut word = stack.add(*stack as usize + 2);
        while *word != 0 {
            word = word.add(1);
        }
        let entries = (0..).map(|index| *word.add(1).cast::<[u64; 2]>().add(index));
        entries
            .take_while(|entry| entry[0] != AT_NULL.into())
            .find(|entry| entry[0] == kind.into())
            .map_or(0, |entry| entry[1])
    }
}

/// An image that is started by hand has no settings.
fn read_settings() -> &'static [u8] {
    let mut settings = Vec::<u8>::with_capacity(MAX_SETTINGS_BYTES + 1);
    loop {
        let room = settings.spare_capacity_mut();
        // SAFETY: the call writes at most the spare capacity, and says how much it wrote.
        unsafe {
            match host::call(
                __NR_read,
                [SETTINGS_FD as u64, room.as_mut_ptr() as u64, room.len() as u64],
            ) {
                Ok(0) | Err(_) => break,
                Ok(bytes) => settings.set_len(settings.len() + bytes as usize),
            }
        }
    }
    if settings.len() > MAX_SETTINGS_BYTES {
        report::refuse(format_args!(
            "the arguments and environment exceed {MAX_SETTINGS_BYTES} bytes"
        ));
    }
    settings.leak()
}

fn kernel_version() -> Option<(u32, u32)> {
    // SAFETY: the structure is arrays of bytes, the call fills it, and each string ends in a NUL.
    unsafe {
        let mut name: new_utsname = core::mem::zeroed();
        host::call(__NR_uname, [&raw mut name as u64]).ok()?;
        let release = CStr::from_ptr(name.release.as_ptr()).to_str().ok()?;
        let mut numbers =
            release.split(|character: char| !character.is_ascii_digit()).map(str::parse);
        Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
    }
}

/// Takes the plan's keys from the host, and gives each region of the ELF file its own.
fn assign_keys() {
    if __cpuid_count(7, 0).ecx & CPUID_7_ECX_OSPKE == 0 {
        report::refuse(format_args!(
            "this image needs memory protection keys (the CPU feature pku)"
        ));
    }
    if kernel_version().is_none_or(|version| version < OLDEST_KERNEL_WITH_KEYS) {
        let (major, minor) = OLDEST_KERNEL_WITH_KEYS;
        report::refuse(format_args!(
            "protection keys on the linux platform need Linux {major}.{minor} or later"
        ));
    }
    for key in MONITOR_KEY..plan().keys {
        // SAFETY: the call takes no memory. It leaves the new key open.
        if unsafe { host::call(__NR_pkey_alloc, [0, 0]) } != Ok(key) {
            report::refuse(format_args!(
                "this image needs {} protection keys, and the host has fewer",
                plan().keys
            ));
        }
    }
    for region in plan().regions.iter() {
        let protection = match region.kind {
            RegionKind::Code => Protection::READ | Protection::EXECUTE,
            RegionKind::Constants => Protection::READ,
            RegionKind::Public | RegionKind::Statics | RegionKind::GateState => READ_WRITE,
            _ => continue,
        };
        if let Err(error) = memory::protect(region.span.range(), protection, region.key) {
            report::refuse(format_args!(
                "cannot protect {}'s {:?}: {error:?}",
                region.owner.as_str(),
                region.kind
            ));
        }
    }
}

/// The vDSO is the one piece of code here that the build has not searched for WRPKRU and XRSTOR, and
/// nothing uses it. A kernel that has sealed it keeps it, and then it is searched now.
fn remove_vdso(start: u64) {
    if start == 0 || plan().keys == 0 {
        return;
    }
    // SAFETY: Linux maps the vDSO as a whole ELF file, which ends with its section headers.
    let code = unsafe {
        let header = &*(start as *const Elf_Ehdr);
        let bytes = header.e_shoff + usize::from(header.e_shnum) * usize::from(header.e_shentsize);
        core::slice::from_raw_parts(start as *const u8, bytes.next_multiple_of(PAGE_BYTES as usize))
    };
    let harmless = abi::scan::key_writes(code).next().is_none();
    if memory::unmap(start..start + code.len() as u64).is_err() && !harmless {
        report::refuse(format_args!(
            "the host's vDSO could be used to change keys, and cannot be removed"
        ));
    }
}
