//! The limit on how much of the host's memory a system may take.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use abi::boot::meter::MAX_QUESTION_WORDS;
use abi::boot::{ExtraSetting, Setting};
use abi::call::Memory;
use abi::layout::{MAX_SPACES, PAGE_BYTES};
use linux_raw_sys::general::{
    __NR_getrusage, __NR_open, __NR_pread64, O_RDONLY, RUSAGE_SELF, rusage,
};
use spin::Mutex;
use zerocopy::IntoBytes;

use super::{host, io, memory, objects, processes};
use crate::{clock, settings, spaces};

const DEFAULT_BYTES: u64 = 256 << 20;

/// For how long the launcher's answer is used while memory is plentiful.
const ANSWER_LIFE_NS: u64 = 100_000_000;

/// How often a tick checks that the system is within its memory, unless the last found it over.
const TICKS_PER_CHECK: u64 = 16;

/// The page faults between two of its ticks that mark a process as one that is taking memory.
const GROWTH_FAULTS: u32 = 16;
/// So does any fault, if the debt has meanwhile grown by a large page.
const GROWTH_BYTES: u64 = 2 << 20;

static TOTAL_BYTES: AtomicU64 = AtomicU64::new(0);
static STATM_FD: AtomicU64 = AtomicU64::new(0);
static METER_FD: AtomicU64 = AtomicU64::new(u64::MAX);

/// The launcher's last answer, and until when it serves.
static ANSWER: Mutex<(u64, u64)> = Mutex::new((0, 0));

pub fn start() {
    TOTAL_BYTES.store(settings::number(Setting::Memory).unwrap_or(DEFAULT_BYTES), Relaxed);
    METER_FD.store(settings::number(ExtraSetting::Meter).unwrap_or(u64::MAX), Relaxed);
    // SAFETY: the call reads a C string.
    let opened =
        unsafe { host::call(__NR_open, [c"/proc/self/statm".as_ptr() as u64, O_RDONLY.into()]) };
    STATM_FD.store(host::require("/proc/self/statm", opened), Relaxed);
}

/// What the first process has resident, and how much of that is in files or shared.
fn first_process_bytes() -> [u64; 2] {
    let mut text = [0u8; 128];
    // SAFETY: the call writes at most the array.
    let read = unsafe {
        host::call(
            __NR_pread64,
            [STATM_FD.load(Relaxed), text.as_mut_ptr() as u64, text.len() as u64],
        )
    };
    let text = str::from_utf8(&text[..host::require("/proc/self/statm", read) as usize])
        .unwrap_or_default();
    let pages = |field| text.split(' ').nth(field).and_then(|pages| pages.parse().ok());
    [1, 2].map(|field| pages(field).unwrap_or(0) * PAGE_BYTES)
}

/// The anonymous memory of all processes. `None` if there is only one, or no launcher to ask.
fn ask_launcher(threshold_bytes: u64) -> Option<u64> {
    let mut question = heapless::Vec::<u64, MAX_QUESTION_WORDS>::new();
    question.extend([threshold_bytes].into_iter().chain(processes::ids()));
    if question.len() <= 2 {
        return None;
    }
    let (mut answer, now_ns) = (ANSWER.lock(), clock::now_ns());
    if now_ns >= answer.1 || answer.0 >= threshold_bytes {
        let (fd, mut bytes) = (METER_FD.load(Relaxed) as i32, 0u64);
        io::write(fd, question.as_bytes()).ok()?;
        io::read(fd, bytes.as_mut_bytes()).ok().filter(|&length| length != 0)?;
        *answer = (bytes, now_ns + ANSWER_LIFE_NS);
    }
    Some(answer.0)
}

fn taken_bytes() -> u64 {
    let [resident_bytes, shared_bytes] = first_process_bytes();
    let object_bytes = objects::taken_bytes();
    if !memory::has_forked() && object_bytes == 0 {
        return resident_bytes;
    }
    // No one process need have all of the shared pages mapped.
    let common_bytes = object_bytes + crate::memory::common_heap_bytes();
    let left_bytes = TOTAL_BYTES.load(Relaxed).saturating_sub(common_bytes);
    common_bytes + ask_launcher(left_bytes / 4 * 3).unwrap_or(resident_bytes - shared_bytes)
}

/// The application is not offered the last of the memory, which the components may need.
pub fn memory() -> Memory {
    let total_bytes = TOTAL_BYTES.load(Relaxed);
    let reserve_bytes = (total_bytes / 16).clamp(1 << 20, 16 << 20);
    Memory { total_bytes, free_bytes: total_bytes.saturating_sub(reserve_bytes + taken_bytes()) }
}

pub fn has_room_for(bytes: u64) -> bool {
    taken_bytes() + bytes <= TOTAL_BYTES.load(Relaxed)
}

/// What a tick finds of the pages that were mapped on credit.
#[derive(PartialEq)]
pub enum Debt {
    /// There is none, or it is not the running process's doing.
    Tolerated,
    /// The running process is adding to it.
    Growing,
    /// It cannot wait until a process is caught adding to it.
    Due,
}

pub fn check() -> Debt {
    static TICKS: AtomicU64 = AtomicU64::new(0);
    /// While there is a debt, for each space, its count of faults at its last tick, if it has had one.
    static FAULTS: Mutex<Option<[Option<u32>; MAX_SPACES]>> = Mutex::new(None);
    static LAST_OVER_BYTES: AtomicU64 = AtomicU64::new(0);
    let mut faults = FAULTS.lock();
    if faults.is_none() && !TICKS.fetch_add(1, Relaxed).is_multiple_of(TICKS_PER_CHECK) {
        return Debt::Tolerated;
    }
    let total_bytes = TOTAL_BYTES.load(Relaxed);
    ANSWER.lock().1 = 0;
    let over_bytes = taken_bytes().saturating_sub(total_bytes);
    let has_leapt = over_bytes >= LAST_OVER_BYTES.swap(over_bytes, Relaxed) + GROWTH_BYTES;
    if over_bytes == 0 {
        *faults = None;
        return Debt::Tolerated;
    }
    if processes::ids().nth(1).is_none() || over_bytes > total_bytes.max(DEFAULT_BYTES) {
        return Debt::Due;
    }
    let now = page_faults();
    match faults.get_or_insert([None; _])[spaces::current()].replace(now) {
        Some(before) if now.saturating_sub(before) >= GROWTH_FAULTS => Debt::Growing,
        Some(before) if now > before && has_leapt => Debt::Growing,
        _ => Debt::Tolerated,
    }
}

/// The running process's.
fn page_faults() -> u32 {
    // SAFETY: the structure is integers, and the call writes one.
    unsafe {
        let mut usage: rusage = core::mem::zeroed();
        let _ = host::call(__NR_getrusage, [RUSAGE_SELF.into(), &raw mut usage as u64]);
        usage.ru_minflt as u32
    }
}
