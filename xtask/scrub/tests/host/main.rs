//! Each kind of place where a sequence can hide, and each reason to leave one.

mod machine;
mod random;

use machine::{CODE, Case, POINTER, TABLE};
use scrub::{Author, Code, Obstacle};

/// Bytes in hexadecimal.
fn hex(text: &str) -> Vec<u8> {
    text.split_whitespace().map(|byte| u8::from_str_radix(byte, 16).unwrap()).collect()
}

fn case(text: &str) -> Case {
    Case::new(&hex(text))
}

/// One that moves its stack pointer.
fn caller(text: &str) -> Case {
    Case { is_leaf: false, ..case(text) }
}

fn has_patch(code: &Code) -> bool {
    code.bytes[(code.room.start - code.start) as usize..].iter().any(|&byte| byte != 0xcc)
}

#[track_caller]
fn assert_left(case: &Case, obstacle: Obstacle) {
    let (code, left) = case.scrubbed();
    assert_eq!(left, [obstacle], "{:02x?}", case.bytes);
    assert!(code.bytes == case.code().bytes, "{:02x?} was changed", case.bytes);
}

#[test]
fn an_equivalent_of_the_same_length_needs_no_patch() {
    for text in [
        "8d 44 0f 30",    // lea eax, [rdi + rcx + 0x30]
        "4b 8b 44 0f 22", // mov rax, [r15 + r9 + 0x22]
        "83 e0 0f 30 d8", // and eax, 0xf; xor al, bl
        "c1 e6 0f 01 f0", // shl esi, 0xf; add eax, esi
        "b0 0f 23 d3",    // mov al, 0xf; and edx, ebx
        "b0 0f 00 d4",    // mov al, 0xf; add ah, dl
        "c1 c5 0f 01 ef", // rol ebp, 0xf; add edi, ebp
    ] {
        assert!(!has_patch(&case(text).check()), "{text}");
    }
}

#[test]
fn immediates_are_split() {
    for text in [
        "b8 0f 30 00 00",                      // mov eax, 0x300f
        "66 b8 0f 22 90",                      // mov ax, 0x220f; nop
        "48 c7 c3 0f 23 00 80",                // mov rbx, -0x7fffdcf1
        "49 ba 0f 30 0f 01 ef 0f 22 c0",       // movabs r10, with three
        "48 b8 0f 30 22 0f f0 cf 30 0f",       // movabs rax, with one in each byte order
        "15 0f 01 d1 00",                      // adc eax, 0xd1010f
        "48 81 db 0f 00 10 ff",                // sbb rbx, -0xeffff1
        "66 81 fa 0f 30",                      // cmp dx, 0x300f
        "a9 0f 01 18 00",                      // test eax, 0x18010f
        "c7 47 08 0f ae 28 00",                // mov dword [rdi + 8], 0x28ae0f
        "f0 48 81 07 0f 30 00 00",             // lock add qword [rdi], 0x300f
        "48 c7 44 24 80 0f 22 00 00",          // mov qword [rsp - 128], 0x220f
        "81 74 24 f8 c4 e7 7a f6",             // xor dword [rsp - 8], 0xf67ae7c4
        "69 c0 0f 30 00 00 0f 90 c3 39 c0",    // imul eax, eax, 0x300f; seto bl; cmp eax, eax
        "48 69 17 0f 23 00 00 0f 92 c3 39 c0", // imul rdx, [rdi], 0x230f; setc bl; cmp eax, eax
    ] {
        case(text).check();
    }
}

#[test]
fn displacements_and_modrm_bytes_are_changed() {
    for text in [
        "8b 87 0f 30 00 00",             // mov eax, [rdi + 0x300f]
        "48 8b 8c cf 0f 22 00 00",       // mov rcx, [rdi + rcx * 8 + 0x220f]
        "88 a7 0f 23 00 00",             // mov [rdi + 0x230f], ah
        "48 01 84 24 08 0f 30 00",       // add [rsp + 0x300f08], rax
        "8d 04 dd 0f 30 00 00",          // lea eax, [rbx * 8 + 0x300f]
        "c7 87 0f 30 00 00 0f 22 00 00", // mov dword [rdi + 0x300f], 0x220f
        "48 0f b1 9f 0f 30 00 00",       // cmpxchg [rdi + 0x300f], rbx
        "f7 a7 0f 30 00 00 39 c0",       // mul dword [rdi + 0x300f]; cmp eax, eax
        "0f 10 8f 0f 22 00 00",          // movups xmm1, [rdi + 0x220f]
        "c6 47 0f 30 90",                // mov byte [rdi + 0xf], 0x30; nop
        "80 0f 22 90 90",                // or byte [rdi], 0x22; nop; nop
        "8b 05 0f 30 10 00",             // mov eax, [rip + 0x10300f]
        "48 89 05 44 0f 22 00",          // mov [rip + 0x220f44], rax
        "80 3d 00 80 0f 00 10",          // cmp byte [rip + 0xf8000], 0x10
        "a1 0f 30 00 01 00 20 00 00",    // movabs eax, [0x20000100300f]
        "48 a3 0f 22 00 01 00 20 00 00", // movabs [0x20000100220f], rax
    ] {
        case(text).check();
    }
    // lea rax, [rip + 0xf8000]; push rax; pop rbx
    caller("48 8d 05 00 80 0f 00 50 5b").check();
    // mov rax, rdi; palignr xmm6, [rax], 4; movups xmm0, [rdi]
    case("48 89 f8 66 0f 3a 0f 30 04 0f 10 07").check();
}

#[test]
fn the_stack_pointer_can_be_an_operand() {
    for text in [
        "48 81 ec 08 0f 30 00",    // sub rsp, 0x300f08
        "48 81 fc 0f 22 00 00",    // cmp rsp, 0x220f
        "48 8d a5 08 0f 22 00",    // lea rsp, [rbp + 0x220f08]
        "48 89 a7 0f 30 00 00",    // mov [rdi + 0x300f], rsp
        "68 0f 30 00 80 58",       // push -0x7fffcff1; pop rax
        "ff b4 24 0f 30 00 00 58", // push qword [rsp + 0x300f]; pop rax
    ] {
        case(text).check();
    }
}

#[test]
fn a_call_returns_where_it_did() {
    // The callee takes its return address, and counts.
    let callee = hex("48 8b 04 24 48 8d 5b 01 c3");
    for (text, slot) in [
        ("e8 0f 30 00 00", None),                                     // call
        ("ff 97 0f 30 00 00", Some(POINTER + 0x300f)),                // call [rdi + 0x300f]
        ("ff 15 0f 30 10 00", Some(CODE + 6 + 0x10_300f)),            // call [rip + 0x10300f]
        ("ff 94 24 0f 22 00 00", Some(machine::KNOWN[1].1 + 0x220f)), // call [rsp + 0x220f]
        ("31 d2 90 ff 57 0f 30 07", Some(POINTER + 0xf)), // ..; call [rdi + 0xf]; xor [rdi], al
    ] {
        let (mut case, offset) = (caller(text), 0x3014);
        case.bytes.resize(offset, 0xcc);
        case.bytes.extend(&callee);
        let start = CODE + offset as u64;
        case.symbols.push((start..start + callee.len() as u64, true));
        case.words.extend(slot.map(|slot| (slot, start)));
        case.room = 0x4000..0x5000;
        case.check();
    }
}

#[test]
fn jumps_lead_where_they_did() {
    let over = |jump: &str, bytes: usize| [hex(jump), hex("ff c0").repeat(bytes / 2)].concat();
    // jz and jmp, over many `inc eax`.
    Case::new(&over("0f 84 0f 30 00 00 90", 0x300e)).check();
    Case::new(&over("e9 0f 22 00 00 90", 0x220e)).check();
    // jc +0xf; xor [rdi], al
    Case::new(&over("72 0f 30 07 90", 12)).check();
    // jmp [rdi + 0x300f], over an `inc eax`. The red zone is in use.
    let mut indirect = case("ff a7 0f 30 00 00 ff c0 ff c3");
    indirect.words.push((POINTER + 0x300f, CODE + 8));
    indirect.check();
}

/// Ten bytes that can make way for a jump.
const FILLER: &str = "48 ba 01 02 03 04 05 06 07 08";

#[test]
fn an_instruction_between_two_labels_is_reached_by_a_short_jump() {
    // jc 1; jz 2; inc eax; 1: or byte [rdi], 0x30; 2:
    let tight = "72 04 74 05 ff c0 80 0f 30";
    case(&format!("{tight} {FILLER}")).check();
    assert_left(&case(tight), Obstacle::Stuck);
    let mut padded = case(tight);
    padded.room = 0x20..0x200;
    padded.check();
}

#[test]
fn a_jump_table_is_minded() {
    let distance = (TABLE - CODE - 10) as u32;
    // and eax, 3; lea rdx, [table]; movsxd rax, [rdx + rax * 4]; add rax, rdx; jmp rax
    let dispatch = [
        hex("83 e0 03 48 8d 15"),
        distance.to_le_bytes().into(),
        hex("48 63 04 82 48 01 d0 ff e0"),
    ];
    // Each case falls into the next: inc ebx; or byte [rdi], 0x30; inc esi; and then the filler.
    let mut relative =
        Case::new(&[dispatch.concat(), hex("ff c3 80 0f 30 ff c6"), hex(FILLER)].concat());
    let cases = [19, 21, 24, 26].map(|offset| CODE + offset);
    relative.table =
        cases.iter().flat_map(|it| (it.wrapping_sub(TABLE) as u32).to_le_bytes()).collect();
    relative.check();

    // The same with addresses: mov rax, [rdx + rax * 8]; nop dword [rax]; jmp rax
    let mut absolute = relative;
    absolute.bytes.splice(10..17, hex("48 8b 04 c2 0f 1f 00"));
    absolute.table = cases.iter().flat_map(|it| it.to_le_bytes()).collect();
    absolute.check();
}

#[test]
fn a_sequence_may_run_into_the_next_function() {
    // jmp 1; mov al, 0xf | 1: xor [rdi], al
    let mut case = case(&format!("eb 02 b0 0f 30 07 {FILLER}"));
    let end = case.symbols[0].0.end;
    case.symbols = vec![(CODE..CODE + 4, true), (CODE + 4..end, true)];
    case.check();
}

#[test]
fn a_patch_is_found_wherever_the_room_lies() {
    // The jump to the patch, or the one back, would itself have a sequence.
    for start in [0x3008, 0x1_0000 - 0x2300, 0x1_0000 - 0x3000, 0x1_0f00] {
        for shift in 0..16 {
            let mut case = caller("b8 0f 30 00 00 50 5b");
            case.room = start + shift..start + shift + 0x400;
            case.check();
        }
    }
}

#[test]
fn a_real_instruction_is_left() {
    for text in ["0f 30", "41 0f 22 d8", "0f 01 1f", "f3 0f 01 c6", "0f 00 d8", "48 0f ae 2f"] {
        assert_left(&case(text), Obstacle::Real);
    }
}

#[test]
fn data_among_the_code_is_left() {
    // mov eax, [rip + 3]; jmp over what would decode as `mov eax, 0x300f`
    assert_left(&case("8b 05 03 00 00 00 eb 05 b8 0f 30 00 00"), Obstacle::NotCode);
    // The same with a LEA.
    assert_left(&case("48 8d 05 02 00 00 00 eb 05 b8 0f 30 00 00"), Obstacle::NotCode);
    let mut unsized_function = case("eb 05 b8 0f 30 00 00");
    unsized_function.symbols = vec![(CODE..CODE, true)];
    assert_left(&unsized_function, Obstacle::NotCode);
    let mut object = case("b8 0f 30 00 00");
    object.symbols[0].1 = false;
    assert_left(&object, Obstacle::NotCode);

    // What such a function does run is still rewritten.
    case("8b 05 07 00 00 00 bb 0f 30 00 00 eb 04 01 02 03 04").check();
}

#[test]
fn code_that_may_have_no_stack_gets_no_patch_that_needs_one() {
    for author in [Author::Gates, Author::Monitor] {
        Case { author, ..case("49 bb 00 0f 30 00 01 20 00 00") }.check();
        assert_left(&Case { author, ..case("3d 0f 30 00 00") }, Obstacle::Stuck);
    }
    // push rbp; mov rbp, rsp; cmp eax, 0x300f; pop rbp
    Case { author: Author::Monitor, ..caller("55 48 89 e5 3d 0f 30 00 00 5d") }.check();
}

#[test]
fn what_others_rely_on_stays_in_place() {
    let plain = || case("b8 0f 30 00 00");
    assert_left(&Case { frozen: Vec::from_iter(Some(CODE..CODE + 1)), ..plain() }, Obstacle::Stuck);
    // A gate's call of its entry.
    assert_left(&Case { author: Author::Gates, ..case("e8 0f 30 00 00") }, Obstacle::Stuck);
    // An instruction of the monitor's whose address is in a table.
    let table = (CODE + 1).to_le_bytes().into();
    assert_left(
        &Case { author: Author::Monitor, table, ..case("90 b8 0f 30 00 00") },
        Obstacle::Stuck,
    );
    // sti, which covers only the next instruction.
    assert_left(&case("fb b8 0f 30 00 00"), Obstacle::Stuck);
    assert_left(&Case { room: 16..20, ..plain() }, Obstacle::NoRoom);
}
