//! Random functions, made mostly of the bytes that sequences are.

use fastrand::Rng;
use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess,
};

use crate::machine::{CODE, Case, DATA, KNOWN, MEMORY, address_of, sites};

const FUNCTIONS: u64 = 600;
const INSTRUCTIONS: usize = 40;

const PIECES: [&[u8]; 14] = [
    &[0x0f],
    &[0x0f, 0x30],
    &[0x0f, 0x22],
    &[0x0f, 0x23],
    &[0x0f, 0x00],
    &[0x0f, 0x01],
    &[0x0f, 0x01, 0xef],
    &[0x0f, 0xae, 0x28],
    &[0x00],
    &[0x00, 0x00],
    &[0x87],
    &[0x05],
    &[0x84, 0x24],
    &[0x47],
];

/// Those that cannot fault on mapped memory.
fn is_harmless(it: &Instruction) -> bool {
    use Mnemonic::*;
    let plain = [
        Adc, Add, And, Cmp, Mov, Or, Sbb, Sub, Xor, Test, Lea, Movzx, Movsx, Movsxd, Imul, Inc,
        Dec, Neg, Not, Xchg, Xadd, Cmpxchg, Cmove, Cmovb, Sete, Setb, Seto, Shl, Shr, Sar, Rol,
        Nop,
    ];
    let mut factory = InstructionInfoFactory::new();
    let keeps = factory.info(it).used_registers().iter().all(|used| {
        let register = used.register().full_register();
        let is_known = KNOWN.iter().any(|known| known.0 == register);
        register.is_gpr() && !is_known || used.access() == OpAccess::Read
    });
    let has_memory = it.op_kinds().any(|kind| kind == iced_x86::OpKind::Memory);
    let in_data = address_of(it).is_some_and(|at| (DATA + 16..MEMORY.end - 32).contains(&at));
    // A patch may use the stack below the red zone.
    let stack = KNOWN[1].1;
    let is_dead = address_of(it).is_some_and(|at| (stack - 0x200..stack - 128).contains(&at));
    plain.contains(&it.mnemonic())
        && it.flow_control() == FlowControl::Next
        && !it.is_privileged()
        && keeps
        && (!has_memory || it.mnemonic() == Lea || in_data && !is_dead && !it.has_lock_prefix())
}

fn instruction(random: &mut Rng, address: u64) -> Vec<u8> {
    loop {
        let prefix: &[u8] =
            random.choice([&[][..], &[], &[0x66], &[0x48], &[0x4d], &[0x43]]).unwrap();
        let opcode = match random.u8(..4) {
            0 => random.choice([0x00, 0x01, 0x22, 0x23, 0x30]).unwrap(),
            1 => random.choice([0x0f, 0x69, 0x80, 0x81, 0x83, 0xc6, 0xc7]).unwrap(),
            _ => random.u8(..),
        };
        let mut bytes = [prefix, &[opcode]].concat();
        while bytes.len() < 15 {
            match random.u8(..4) {
                0 => bytes.push(random.u8(..)),
                _ => bytes.extend(random.choice(PIECES).unwrap()),
            }
        }
        let it = Decoder::with_ip(64, &bytes, address, DecoderOptions::NONE).decode();
        if is_harmless(&it) {
            bytes.truncate(it.len());
            // The flags that a product leaves undefined may depend on its form.
            bytes
                .extend((it.mnemonic() == Mnemonic::Imul).then_some([0x39, 0xd8]).iter().flatten());
            return bytes;
        }
    }
}

/// Some instructions, of which one in six is a conditional jump over the next few.
fn function(random: &mut Rng) -> Case {
    let (mut body, mut jumps) = (Vec::new(), Vec::<(usize, usize)>::new());
    for index in 0..INSTRUCTIONS {
        if random.u8(..6) == 0 {
            body.extend([0x70 + random.u8(..16), 0]);
            jumps.push((body.len(), index + random.usize(1..5)));
        } else {
            body.extend(instruction(random, CODE + body.len() as u64));
        }
        for &(end, _) in jumps.iter().filter(|jump| jump.1 == index) {
            body[end - 1] = (body.len() - end) as u8;
        }
    }
    Case::new(&body)
}

#[test]
fn random_functions_compute_the_same_without_their_sequences() {
    let mut found = 0;
    for seed in 0..FUNCTIONS {
        let case = function(&mut Rng::with_seed(seed));
        let (code, left) = case.scrubbed();
        assert_eq!(left, [], "with seed {seed}");
        case.assert_same_as(&code, 4);
        found += sites(&case.code()).len();
    }
    assert!(found > 5 * FUNCTIONS as usize, "they have only {found}");
}
