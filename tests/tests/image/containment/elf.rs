//! Reads a linked image as its rogue could, and takes guards out of a copy of it.

use std::collections::BTreeMap;
use std::fs;
use std::mem::offset_of;
use std::ops::Range;
use std::path::Path;

use abi::call::Rights;
use abi::layout::APP_SPACE;
use abi::link::Channel;
use abi::plan::{Compartment, Edge, MONITOR_KEY, Plan, Region, RegionKind};
use iced_x86::{Code, Decoder, DecoderOptions, Instruction, Mnemonic};
use object::read::elf::{ElfFile64, FileHeader, ProgramHeader};
use object::{Endianness, Object, ObjectSymbol, elf};

const NOP: u8 = 0x90;

/// The bytes of `switch_keys` that come before its WRPKRU, starting with the load of the secret.
pub const SWITCH_BYTES: u64 = 16;

#[derive(Clone)]
struct Segment {
    addresses: Range<u64>,
    offset: usize,
    /// Where its flags are in the file.
    flags_offset: usize,
    executable: bool,
}

#[derive(Clone)]
pub struct Elf {
    bytes: Vec<u8>,
    symbols: BTreeMap<String, u64>,
    segments: Vec<Segment>,
}

impl Elf {
    pub fn read(path: &Path) -> Self {
        let bytes = fs::read(path).unwrap();
        let file = ElfFile64::<Endianness>::parse(&*bytes).unwrap();
        let symbols = file.symbols().map(|symbol| {
            (format!("{:#}", rustc_demangle::demangle(symbol.name().unwrap())), symbol.address())
        });
        let order = file.endian();
        let headers = file.elf_program_headers().iter().enumerate();
        let loaded = headers.filter(|(_, it)| it.p_type(order) == elf::PT_LOAD);
        let segments = loaded.map(|(index, it)| Segment {
            addresses: it.p_vaddr(order)..it.p_vaddr(order) + it.p_filesz(order),
            offset: it.p_offset(order) as usize,
            flags_offset: file.elf_header().e_phoff(order) as usize
                + index * size_of_val(it)
                + offset_of!(elf::ProgramHeader64<Endianness>, p_flags),
            executable: it.p_flags(order) & elf::PF_X != 0,
        });
        Self { symbols: symbols.collect(), segments: segments.collect(), bytes }
    }

    /// The file with no sections, which spares the launcher a search for each fault's source lines.
    pub fn stripped(&self) -> Vec<u8> {
        type Header = elf::FileHeader64<Endianness>;
        let mut bytes = self.bytes.clone();
        bytes[offset_of!(Header, e_shoff)..offset_of!(Header, e_flags)].fill(0);
        bytes[offset_of!(Header, e_shnum)..size_of::<Header>()].fill(0);
        bytes
    }

    #[track_caller]
    pub fn symbol(&self, name: &str) -> u64 {
        *self.symbols.get(name).unwrap_or_else(|| panic!("the image has no `{name}`"))
    }

    pub fn has(&self, symbol: &str) -> bool {
        self.symbols.contains_key(symbol)
    }

    /// The addresses of a part, such as `text`, of a compartment or of the monitor.
    pub fn part(&self, owner: &str, part: &str) -> Range<u64> {
        let bound = |which| self.symbol(&format!("caisson.in.{owner}.{part}.{which}"));
        bound("start")..bound("end")
    }

    /// Where the bytes from `address` to the end of its segment are in the file.
    fn locate(&self, address: u64) -> Range<usize> {
        let segment = self.segments.iter().find(|it| it.addresses.contains(&address));
        let Segment { addresses, offset, .. } = segment.expect("the address is in the file");
        let place = |address| offset + (address - addresses.start) as usize;
        place(address)..place(addresses.end)
    }

    fn from(&self, address: u64) -> &[u8] {
        &self.bytes[self.locate(address)]
    }

    pub fn word(&self, address: u64) -> u64 {
        u64::from_le_bytes(*self.from(address).first_chunk().unwrap())
    }

    pub fn write(&mut self, address: u64, bytes: &[u8]) {
        let place = self.locate(address);
        self.bytes[place][..bytes.len()].copy_from_slice(bytes);
    }

    pub fn instructions(&self, address: u64) -> impl Iterator<Item = Instruction> {
        Decoder::with_ip(64, self.from(address), address, DecoderOptions::NONE).into_iter()
    }

    /// Each place in `code` at which `bytes` are, at any alignment.
    pub fn find(&self, code: Range<u64>, bytes: &[u8]) -> Vec<u64> {
        let windows = self.from(code.start).windows(bytes.len()).zip(code);
        windows.filter(|(window, _)| *window == bytes).map(|(_, address)| address).collect()
    }

    /// Each WRPKRU and XRSTOR in executable memory, the monitor's included.
    pub fn key_writes(&self) -> Vec<u64> {
        let starts = self.segments.iter().filter(|it| it.executable).map(|it| it.addresses.start);
        let within = |start| {
            abi::scan::key_writes(self.from(start)).map(move |(offset, _)| start + offset as u64)
        };
        starts.flat_map(within).collect()
    }

    #[track_caller]
    pub fn next(&self, address: u64, mnemonic: Mnemonic) -> u64 {
        self.instructions(address).find(|it| it.mnemonic() == mnemonic).expect("one follows").ip()
    }

    fn row(&self, compartment: &str, field: usize) -> u64 {
        self.symbol(&format!("caisson.in.{compartment}.self")) + field as u64
    }

    pub fn pkru(&self, compartment: &str) -> u64 {
        self.word(self.row(compartment, offset_of!(Compartment, pkru)))
    }

    pub fn heap(&self, compartment: &str) -> u64 {
        self.word(self.row(compartment, offset_of!(Compartment, heap.start)))
    }

    fn plan(&self, field: usize) -> u64 {
        self.symbol("caisson.plan") + field as u64
    }

    /// Overwrites the start of each instruction in `owner`'s code for which `change` gives bytes.
    #[track_caller]
    fn rewrite(&mut self, owner: &str, change: impl Fn(&Instruction) -> Option<Vec<u8>>) {
        let code = self.instructions(self.part(owner, "text").start);
        let changes: Vec<_> = code.filter_map(|it| Some((it.ip(), change(&it)?))).collect();
        assert!(!changes.is_empty(), "the guard is not where the test looks for it");
        changes.iter().for_each(|(address, bytes)| self.write(*address, bytes));
    }

    #[track_caller]
    fn replace(&mut self, owner: &str, old: &[u8], new: &[u8]) {
        let places = self.find(self.part(owner, "text"), old);
        assert!(!places.is_empty(), "the guard is not where the test looks for it");
        places.into_iter().for_each(|address| self.write(address, new));
    }

    pub fn remove_key_checks(&mut self) {
        for site in self.key_writes() {
            if self.instructions(site).next().unwrap().mnemonic() != Mnemonic::Wrpkru {
                continue;
            }
            let Some(refusal) = self.instructions(site).find(|it| it.mnemonic() == Mnemonic::Ud2)
            else {
                continue;
            };
            let code = self.instructions(site).take_while(|it| it.ip() < refusal.ip());
            let checks: Vec<_> =
                code.filter(|it| it.near_branch_target() == refusal.ip()).collect();
            for check in checks {
                self.write(check.ip(), &vec![NOP; check.len()]);
            }
        }
    }

    pub fn remove_fs_base_loads(&mut self) {
        self.rewrite("caisson_gates", |it| {
            (it.mnemonic() == Mnemonic::Wrfsbase).then(|| vec![NOP; it.len()])
        });
    }

    pub fn open_every_key_to_the_rogue(&mut self) {
        self.replace("caisson_gates", &(self.pkru("rogue") as u32).to_le_bytes(), &[0; 4]);
        self.write(self.row("rogue", offset_of!(Compartment, pkru)), &[0; 8]);
    }

    pub fn grant_every_right(&mut self) {
        let rights = self.row("rogue", offset_of!(Compartment, rights));
        self.write(rights, &Rights::all().bits().to_le_bytes());
    }

    pub fn plant_load_of_cr3(&mut self) {
        let place = self.next(self.symbol("rogue::machine::reload_root"), Mnemonic::Nop);
        self.write(place, &[0x0f, 0x22, 0xd8]);
    }

    pub fn let_app_supervise(&mut self) {
        let rights = self.row("app", offset_of!(Compartment, rights));
        self.write(rights, &(self.word(rights) | Rights::SUPERVISE.bits()).to_le_bytes());
    }

    pub fn allow_writable_code(&mut self) {
        self.write(self.plan(offset_of!(Plan, app.writable_code)), &[1]);
    }

    /// Each constant near the end of the application's space, or near its negation, moves far up.
    pub fn remove_range_check(&mut self) {
        const FURTHER: i64 = 0x3c00_0000_0000;
        let (slack, end) = (2 * APP_SPACE.start, APP_SPACE.end);
        let before = self.clone();
        self.rewrite("monitor", |it| {
            let value = (it.code() == Code::Mov_r64_imm64).then(|| it.immediate64() as i64)?;
            let moved = value.wrapping_add(value.signum() * FURTHER).to_le_bytes();
            (value.unsigned_abs().abs_diff(end) <= slack)
                .then(|| [&before.from(it.ip())[..2], &moved].concat())
        });
    }

    /// The monitor asks for its process id, where it would install the filter.
    pub fn remove_seccomp(&mut self) {
        let load_eax = |number: u32| [&[0xb8], &number.to_le_bytes()[..]].concat();
        self.replace("monitor", &load_eax(317), &load_eax(39));
    }

    /// The monitor jumps to a compartment where it would drop to ring 3, and all code is ring 0's.
    pub fn stay_in_ring_0(&mut self) {
        const JUMP_TO_RCX: [u8; 2] = [0xff, 0xe1];
        self.rewrite("monitor", |it| (it.code() == Code::Sysretq).then(|| JUMP_TO_RCX.into()));
        let table = self.plan(offset_of!(Plan, regions));
        for index in 0..self.word(table + 8) {
            let region = self.word(table) + index * size_of::<Region>() as u64;
            if self.word(region + offset_of!(Region, kind) as u64) == RegionKind::Code as u64 {
                self.write(region + offset_of!(Region, key) as u64, &MONITOR_KEY.to_le_bytes());
            }
        }
    }

    fn region(&self, index: u64, field: usize) -> u64 {
        self.word(self.plan(offset_of!(Plan, regions)))
            + index * size_of::<Region>() as u64
            + field as u64
    }

    /// The monitor's gate state, which it has no use for on `qemu`, moves over its first constants.
    pub fn give_the_rogue_a_page_of_the_monitor_s(&mut self) {
        let starting_at = |start| {
            (0..).find(|&it| self.word(self.region(it, offset_of!(Region, span))) == start).unwrap()
        };
        let [spare, own] =
            ["monitor", "rogue"].map(|it| starting_at(self.part(it, "gate_state").start));
        let page = self.part("monitor", "rodata").start;
        let (kind, key) =
            (RegionKind::Statics as u64, self.word(self.region(own, offset_of!(Region, key))));
        let words = [page, page + abi::layout::PAGE_BYTES, kind, key].map(u64::to_le_bytes);
        self.write(self.region(spare, 0), words.as_flattened());
    }

    pub fn make_segments_writable_and_executable(&mut self) {
        for segment in &self.segments {
            self.bytes[segment.flags_offset] = (elf::PF_R | elf::PF_W | elf::PF_X) as u8;
        }
    }

    /// The pool starts at the page that holds the victim's secret.
    pub fn move_pool_over_the_victim(&mut self) {
        let secret = self.symbol("victim::VAULT") + abi::layout::PAGE_BYTES;
        self.write(self.plan(offset_of!(Plan, packets.start)), &secret.to_le_bytes());
    }

    /// The victim takes each call for one of the application's, which is compartment 0.
    pub fn confuse_callers(&mut self) {
        for caller in ["rogue", "stranger"] {
            let edge = self.symbol(&format!("caisson.in.{caller}.edge.victim"));
            self.write(edge + offset_of!(Edge, caller) as u64, &[0; 8]);
        }
    }

    /// The address of a field of the one channel on which another VM calls this one.
    fn served(&self, field: usize) -> u64 {
        let rows = (0..).map_while(|index| self.symbols.get(&format!("caisson.channels.c{index}")));
        let serves = |row: &u64| self.word(row + offset_of!(Channel, edge.callee_exchange) as u64);
        let rows = Vec::from_iter(rows.copied().filter(|row| serves(row) != 0));
        let [row] = rows[..] else { panic!("it serves {} channels", rows.len()) };
        row + field as u64
    }

    /// Another VM may name any index, and has whatever lies there taken for an entry.
    pub fn remove_index_check(&mut self) {
        let length = self.served(offset_of!(Channel, gates) + 8);
        self.write(length, &(1_u64 << 32).to_le_bytes());
    }

    /// Another VM's slices are taken by address and unchecked, as on an edge with no wall.
    pub fn remove_slice_checks(&mut self) {
        self.write(self.served(offset_of!(Channel, edge.walled)), &[0; 8]);
    }

    pub fn count_system_as_the_application(&mut self) {
        let end = self.part("system", "data").end;
        self.write(self.plan(offset_of!(Plan, app.statics.end)), &end.to_le_bytes());
    }
}
