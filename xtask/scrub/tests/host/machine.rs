//! Runs a function on the host, before and after it is scrubbed, and compares all that it leaves.

use std::arch::naked_asm;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

use audit::sequence;
use iced_x86::{Decoder, DecoderOptions, Instruction, Register};
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};
use scrub::{Author, Code, Data, Obstacle, Symbol};

const MIB: u64 = 1 << 20;
/// Fixed, so that every run sees the same distances.
pub const MEMORY: Range<u64> = 0x2000_0000_0000..0x2000_0000_0000 + 64 * MIB;
/// A function ends by jumping here.
pub const EXIT: u64 = MEMORY.start;
pub const CODE: u64 = MEMORY.start + 0x1000;
/// Constants, such as jump tables.
pub const TABLE: u64 = CODE + 0xe_0000;
/// From here on all is data.
pub const DATA: u64 = TABLE + 0x1_0000;
pub const POINTER: u64 = MEMORY.start + 24 * MIB;
const STACK: u64 = MEMORY.start + 44 * MIB;
const RED_ZONE_BYTES: u64 = 128;
const ARITHMETIC_FLAGS: u64 = 0x8d5;

/// The registers that start with a known value. The others are random.
pub const KNOWN: [(Register, u64); 6] = [
    (Register::RCX, 8),
    (Register::RSP, STACK),
    (Register::RBP, STACK + 64),
    (Register::RDI, POINTER),
    (Register::R9, 16),
    (Register::R15, POINTER + 256),
];

#[derive(Clone, Debug, PartialEq)]
#[repr(C)]
struct State {
    registers: [u64; 16],
    flags: u64,
    vectors: [[u64; 2]; 8],
}

static mut STATE: State = State { registers: [0; 16], flags: 0, vectors: [[0; 2]; 8] };
static mut HOST_STACK: u64 = 0;
static ENTRY: u64 = CODE;

#[unsafe(naked)]
unsafe extern "C" fn enter() {
    naked_asm!(
        ".irp it, rbx,rbp,r12,r13,r14,r15; push \\it; .endr",
        "mov [rip + {host}], rsp",
        "push [rip + {state} + 128]; popfq",
        ".irp it, 0,1,2,3,4,5,6,7; movups xmm\\it, [rip + {state} + 136 + 16 * \\it]; .endr",
        ".set slot, 0",
        ".irp it, rax,rcx,rdx,rbx,rsp,rbp,rsi,rdi,r8,r9,r10,r11,r12,r13,r14,r15",
        "mov \\it, [rip + {state} + slot]; .set slot, slot + 8",
        ".endr",
        "jmp [rip + {entry}]",
        host = sym HOST_STACK, state = sym STATE, entry = sym ENTRY,
    )
}

#[unsafe(naked)]
unsafe extern "C" fn leave() {
    naked_asm!(
        ".set slot, 0",
        ".irp it, rax,rcx,rdx,rbx,rsp,rbp,rsi,rdi,r8,r9,r10,r11,r12,r13,r14,r15",
        "mov [rip + {state} + slot], \\it; .set slot, slot + 8",
        ".endr",
        ".irp it, 0,1,2,3,4,5,6,7; movups [rip + {state} + 136 + 16 * \\it], xmm\\it; .endr",
        "mov rsp, [rip + {host}]",
        "pushfq; pop [rip + {state} + 128]",
        ".irp it, r15,r14,r13,r12,rbp,rbx; pop \\it; .endr",
        "ret",
        host = sym HOST_STACK, state = sym STATE,
    )
}

/// The one mapping, and [`STATE`].
struct Machine(#[expect(dead_code, reason = "it is only held")] MutexGuard<'static, bool>);

impl Machine {
    fn take() -> Self {
        static IS_MAPPED: Mutex<bool> = Mutex::new(false);
        let mut is_mapped = IS_MAPPED.lock().unwrap_or_else(PoisonError::into_inner);
        if !std::mem::replace(&mut *is_mapped, true) {
            let (start, bytes) = (MEMORY.start as *mut _, (MEMORY.end - MEMORY.start) as usize);
            let access = ProtFlags::READ | ProtFlags::WRITE | ProtFlags::EXEC;
            let flags = MapFlags::PRIVATE | MapFlags::FIXED_NOREPLACE;
            // SAFETY: it replaces no mapping.
            unsafe { mmap_anonymous(start, bytes, access, flags) }.unwrap();
        }
        let mut machine = Self(is_mapped);
        let address = leave as *const () as u64;
        machine.write(EXIT, &[&[0xff, 0x25, 0, 0, 0, 0][..], &address.to_le_bytes()].concat());
        machine
    }

    fn at(&mut self, range: Range<u64>) -> &mut [u8] {
        assert!(MEMORY.start <= range.start && range.end <= MEMORY.end);
        let bytes = (range.end - range.start) as usize;
        // SAFETY: it is in the mapping, which the lock gives to this machine alone.
        unsafe { std::slice::from_raw_parts_mut(range.start as *mut u8, bytes) }
    }

    fn write(&mut self, address: u64, bytes: &[u8]) {
        self.at(address..address + bytes.len() as u64).copy_from_slice(bytes);
    }

    fn run(&mut self, case: &Case, code: &[u8], seed: u64) -> (State, Vec<Vec<u8>>) {
        let mut random = fastrand::Rng::with_seed(seed);
        let watched = case.watched();
        watched.iter().for_each(|range| random.fill(self.at(range.clone())));
        self.write(CODE, code);
        self.write(TABLE, &case.table);
        case.words.iter().for_each(|(address, word)| self.write(*address, &word.to_le_bytes()));
        let mut state = State {
            registers: [(); 16].map(|()| random.u64(..)),
            flags: random.u64(..) & ARITHMETIC_FLAGS,
            vectors: [(); 8].map(|()| [random.u64(..), random.u64(..)]),
        };
        KNOWN.iter().for_each(|&(register, value)| state.registers[register.number()] = value);
        // SAFETY: the lock covers the statics, and the code keeps to the mapping and ends at `EXIT`.
        let state = unsafe {
            (&raw mut STATE).write(state);
            enter();
            (&raw const STATE).read()
        };
        (state, watched.into_iter().map(|range| self.at(range).to_vec()).collect())
    }
}

/// The address that `it` uses, if only [`KNOWN`] registers go into that.
pub fn address_of(it: &Instruction) -> Option<u64> {
    let operand = it.op_kinds().position(|kind| kind == iced_x86::OpKind::Memory)?;
    it.virtual_address(operand as u32, 0, |register, _, _| match register {
        Register::DS | Register::SS | Register::CS | Register::ES => Some(0),
        _ => KNOWN.iter().find(|it| it.0 == register).map(|it| it.1),
    })
}

pub fn sites(code: &Code) -> Vec<u64> {
    sequence::all(&code.bytes).map(|(offset, _)| code.start + offset as u64).collect()
}

pub struct Case {
    pub bytes: Vec<u8>,
    pub symbols: Vec<(Range<u64>, bool)>,
    pub author: Author,
    pub table: Vec<u8>,
    /// Words of data that are not random.
    pub words: Vec<(u64, u64)>,
    /// Where the room for patches is, from the start of the code.
    pub room: Range<u64>,
    pub frozen: Vec<Range<u64>>,
    /// Whether it leaves its stack pointer alone, and so may keep values below it.
    pub is_leaf: bool,
}

impl Case {
    /// One function: `body`, and then a jump to [`EXIT`].
    pub fn new(body: &[u8]) -> Self {
        let end = CODE + body.len() as u64 + 5;
        let bytes = [body, &[0xe9], &(EXIT.wrapping_sub(end) as u32).to_le_bytes()].concat();
        let room = bytes.len() as u64 + 1;
        Self {
            symbols: vec![(CODE..end, true)],
            author: Author::Compartment,
            table: Vec::new(),
            words: Vec::new(),
            room: room..room + 0x2000,
            frozen: Vec::new(),
            is_leaf: true,
            bytes,
        }
    }

    fn watched(&self) -> Vec<Range<u64>> {
        let decoder = Decoder::with_ip(64, &self.bytes, CODE, DecoderOptions::NONE);
        let addresses = decoder.into_iter().filter_map(|it| address_of(&it));
        let data = addresses.filter(|it| (DATA..MEMORY.end - 32).contains(it));
        let below = if self.is_leaf { RED_ZONE_BYTES } else { 0 };
        data.map(|it| it..it + 16).chain(Some(STACK - below..STACK + 128)).collect()
    }

    pub fn code(&self) -> Code {
        let mut bytes = self.bytes.clone();
        bytes.resize(self.room.end as usize + 1, 0xcc);
        let symbols = self.symbols.iter().cloned();
        Code {
            start: CODE,
            bytes,
            author: self.author,
            symbols: symbols.map(|(range, function)| Symbol { range, function }).collect(),
            room: CODE + self.room.start..CODE + self.room.end,
            frozen: self.frozen.clone(),
        }
    }

    pub fn scrubbed(&self) -> (Code, Vec<Obstacle>) {
        let mut code = self.code();
        let left = code.scrub(&[Data { start: TABLE, bytes: &self.table }], &sites(&code));
        assert_eq!(Vec::from_iter(left.iter().map(|it| it.0)), sites(&code), "{:02x?}", self.bytes);
        (code, left.into_iter().map(|it| it.1).collect())
    }

    /// Asserts that `code` does what this does, from several random states.
    #[track_caller]
    pub fn assert_same_as(&self, code: &Code, states: u64) {
        let (mut machine, original) = (Machine::take(), self.code());
        for seed in 0..states {
            let [before, after] = [&original, code].map(|it| machine.run(self, &it.bytes, seed));
            assert_eq!(before, after, "{:02x?}", self.bytes);
        }
    }

    /// Asserts that it has sequences, and computes the same without them.
    #[track_caller]
    pub fn check(&self) -> Code {
        assert!(!sites(&self.code()).is_empty(), "{:02x?} has no sequence", self.bytes);
        let (code, left) = self.scrubbed();
        assert_eq!(left, [], "{:02x?}", self.bytes);
        self.assert_same_as(&code, 16);
        code
    }
}
