//! The binary protocol.
//!
//! The replies must not depend on where the input is cut, and must keep a client in step.

use kvsev_server::Protocol;

use super::Target;
use crate::{Input, Seed, memcached};

pub const TARGET: Target = Target {
    seeds,
    check,
    heap: (3 << 20, 64),
};

const MOST_STEPS: usize = 8;

/// With this bit in the settings, the input gives only the opcodes and the sizes of the parts.
/// A mutation seldom resizes a part and puts both of its lengths right.
const SIZES: u8 = 0x80;

fn check(bytes: &[u8]) {
    let mut input = Input(bytes);
    let mut built = vec![input.byte(), input.byte()];
    if built[0] & SIZES == 0 {
        return memcached::check(Protocol::Binary, bytes);
    }
    for _ in 0..MOST_STEPS {
        let Some(opcode) = input.step() else { break };
        let extras_len = input.byte();
        let [key, value] = [512, 2048].map(|limit| vec![b'1'; input.number() % limit]);
        built.extend(packet(opcode, extras_len, &key, &value));
    }
    memcached::check(Protocol::Binary, &built);
}

fn packet(opcode: u8, extras_len: u8, key: &[u8], value: &[u8]) -> Vec<u8> {
    let extras = vec![0; extras_len.into()];
    let body = [&extras, key, value].concat();
    let [high, low] = (key.len() as u16).to_be_bytes();
    let start = [0x80, opcode, high, low, extras_len, 0, 0, 0];
    let body_len = (body.len() as u32).to_be_bytes();
    [&start[..], &body_len, &[0; 12], &body].concat()
}

fn seeds() -> Vec<Vec<u8>> {
    let request = |opcode| match opcode {
        0x01..=0x03 | 0x11..=0x13 => packet(opcode, 8, b"k", b"new"),
        0x0e | 0x0f | 0x19 | 0x1a => packet(opcode, 0, b"k", b"more"),
        0x05 | 0x06 | 0x15 | 0x16 => packet(opcode, 20, b"k", b""),
        0x1c..=0x1e | 0x23 | 0x24 => packet(opcode, 4, b"k", b""),
        0x07 | 0x08 | 0x0a | 0x0b | 0x17 | 0x18 => packet(opcode, 0, b"", b""),
        0x10 => packet(opcode, 0, b"detail dump", b""),
        _ => packet(opcode, 0, b"k", b""),
    };
    let after_a_set = |opcode| [packet(1, 8, b"k", b"41"), request(opcode)].concat();
    let large = packet(1, 8, &[b'k'; 250], &[0; 1000]);
    let mut seeds = memcached::seeds((0..=0x24).map(after_a_set).chain([large]));
    let sizes = |opcode, extras_len, value_len| {
        let start = Seed::of(&[SIZES, 0, opcode, extras_len]);
        start.number(250).number(value_len).0
    };
    seeds.extend([sizes(0x00, 0, 0), sizes(0x01, 8, 700), sizes(0x05, 20, 0)]);
    seeds
}
