//! Keys as bytes that sort as the keys do. No key's bytes begin with another's of the same type.

use self::sealed::{Decode, Encode, EncodePrefix};

/// A byte that no UTF-8 text has, and the version of the encodings of keys and values.
const TYPED_V1: [u8; 2] = [0xff, 1];

const BOOL: u8 = 0x01;
const BYTES: u8 = 0x02;
const STRING: u8 = 0x03;
/// An integer's tag adds the base-2 logarithm of its size in bytes.
const UNSIGNED: u8 = 0x10;
const SIGNED: u8 = 0x20;

/// A string's end sorts below a zero byte in it, which sorts below any other byte.
const END: [u8; 2] = [0, 0x01];
const ZERO: [u8; 2] = [0, 0xff];

/// The type of a map's keys, which are ordered as [`Ord`] orders them.
///
/// These are `bool`, `u8` to `u128`, `i8` to `i128`, `String`, `Vec<u8>`, `[u8; N]`, and tuples of
/// two to four keys. Their bytes are a stored format, so no other crate can add to them.
pub trait Key: Decode + AsKey<Self> {}
impl<K: Decode + AsKey<K>> Key for K {}

/// What can name a key of type `K`: a `K`, `str` for `String`, a slice or an array for `Vec<u8>`,
/// a reference to any of these, or a tuple of them.
pub trait AsKey<K>: Encode<K> {}
impl<K, Q: Encode<K> + ?Sized> AsKey<K> for Q {}

/// The start of some keys of type `K`: the first bytes of a `String` or a `Vec<u8>`, or the first
/// whole fields of a tuple, as in `("ada",)`.
pub trait Prefix<K>: EncodePrefix<K> {}
impl<K, Q: EncodePrefix<K> + ?Sized> Prefix<K> for Q {}

mod sealed {
    pub trait Decode: Sized {
        /// Takes one key off the front of `bytes`.
        fn decode(bytes: &mut &[u8]) -> Option<Self>;
    }

    pub trait Encode<K> {
        fn encode(&self, out: &mut Vec<u8>);
    }

    pub trait EncodePrefix<K> {
        fn encode_prefix(&self, out: &mut Vec<u8>);
    }
}

impl<K, Q: Encode<K> + ?Sized> Encode<K> for &Q {
    fn encode(&self, out: &mut Vec<u8>) {
        Q::encode(self, out);
    }
}

impl<K, Q: EncodePrefix<K> + ?Sized> EncodePrefix<K> for &Q {
    fn encode_prefix(&self, out: &mut Vec<u8>) {
        Q::encode_prefix(self, out);
    }
}

/// What every key of the map `name` begins with.
pub fn namespace(name: &str) -> Vec<u8> {
    let mut namespace = TYPED_V1.to_vec();
    name.encode(&mut namespace);
    namespace
}

/// The key that is all of `bytes`.
pub fn decode<K: Key>(mut bytes: &[u8]) -> Option<K> {
    K::decode(&mut bytes).filter(|_| bytes.is_empty())
}

/// The length of the whole field that `bytes` begin with, of whatever type.
pub(crate) fn field_len(bytes: &[u8]) -> Option<usize> {
    match *bytes.first()? {
        BOOL => Some(2),
        BYTES | STRING => Some(bytes.windows(2).position(|pair| pair == END)? + END.len()),
        integer => Some(1 + (1 << (integer & 0x0f))),
    }
}

fn take_fixed<const N: usize>(tag: u8, bytes: &mut &[u8]) -> Option<[u8; N]> {
    let (body, rest) = bytes.strip_prefix(&[tag])?.split_first_chunk()?;
    *bytes = rest;
    Some(*body)
}

impl Encode<bool> for bool {
    fn encode(&self, out: &mut Vec<u8>) {
        out.extend([BOOL, u8::from(*self)]);
    }
}

impl Decode for bool {
    fn decode(bytes: &mut &[u8]) -> Option<Self> {
        take_fixed(BOOL, bytes).and_then(|[byte]| (byte <= 1).then_some(byte == 1))
    }
}

/// `^ MIN` flips the sign bit of a signed integer, and leaves an unsigned one as it is.
macro_rules! integers {
    ($kind:ident: $($integer:ident $log_size:literal),*) => {$(
        impl Encode<$integer> for $integer {
            fn encode(&self, out: &mut Vec<u8>) {
                out.push($kind | $log_size);
                out.extend((self ^ Self::MIN).to_be_bytes());
            }
        }

        impl Decode for $integer {
            fn decode(bytes: &mut &[u8]) -> Option<Self> {
                Some(Self::from_be_bytes(take_fixed($kind | $log_size, bytes)?) ^ Self::MIN)
            }
        }
    )*};
}

integers!(UNSIGNED: u8 0, u16 1, u32 2, u64 3, u128 4);
integers!(SIGNED: i8 0, i16 1, i32 2, i64 3, i128 4);

fn put_unended(tag: u8, text: &[u8], out: &mut Vec<u8>) {
    out.push(tag);
    for &byte in text {
        match byte {
            0 => out.extend(ZERO),
            _ => out.push(byte),
        }
    }
}

fn take_ended(tag: u8, bytes: &mut &[u8]) -> Option<Vec<u8>> {
    let (mut text, mut rest) = (Vec::new(), bytes.strip_prefix(&[tag])?);
    loop {
        text.extend_from_slice(rest.split_off(..rest.iter().position(|&byte| byte == 0)?)?);
        if let Some(after) = rest.strip_prefix(&END) {
            *bytes = after;
            return Some(text);
        }
        rest = rest.strip_prefix(&ZERO)?;
        text.push(0);
    }
}

macro_rules! strings {
    ($tag:ident, $key:ty: $({$($generics:tt)*} $given:ty),*) => {$(
        impl<$($generics)*> Encode<$key> for $given {
            fn encode(&self, out: &mut Vec<u8>) {
                put_unended($tag, self.as_ref(), out);
                out.extend(END);
            }
        }

        impl<$($generics)*> EncodePrefix<$key> for $given {
            fn encode_prefix(&self, out: &mut Vec<u8>) {
                put_unended($tag, self.as_ref(), out);
            }
        }
    )*};
}

strings!(STRING, String: {} str, {} String);
strings!(BYTES, Vec<u8>: {} [u8], {} Vec<u8>, {const N: usize} [u8; N]);

impl Decode for String {
    fn decode(bytes: &mut &[u8]) -> Option<Self> {
        Self::from_utf8(take_ended(STRING, bytes)?).ok()
    }
}

impl Decode for Vec<u8> {
    fn decode(bytes: &mut &[u8]) -> Option<Self> {
        take_ended(BYTES, bytes)
    }
}

impl<const N: usize> Encode<[u8; N]> for [u8; N] {
    fn encode(&self, out: &mut Vec<u8>) {
        Encode::<Vec<u8>>::encode(self, out);
    }
}

impl<const N: usize> Decode for [u8; N] {
    fn decode(bytes: &mut &[u8]) -> Option<Self> {
        take_ended(BYTES, bytes)?.try_into().ok()
    }
}

/// Each field is its index, its type in the key and the type that is given for it.
macro_rules! tuples {
    ($(($($index:tt $key:ident $given:ident),*))*) => {$(
        impl<$($key, $given: Encode<$key>),*> Encode<($($key),*)> for ($($given),*) {
            fn encode(&self, out: &mut Vec<u8>) {
                $(self.$index.encode(out);)*
            }
        }

        impl<$($key: Decode),*> Decode for ($($key),*) {
            fn decode(bytes: &mut &[u8]) -> Option<Self> {
                Some(($($key::decode(bytes)?),*))
            }
        }
    )*};
}

tuples! {
    (0 A P, 1 B Q)
    (0 A P, 1 B Q, 2 C R)
    (0 A P, 1 B Q, 2 C R, 3 D S)
}

macro_rules! tuple_prefixes {
    ($(($($index:tt $key:ident $given:ident),*; $($rest:ident),*))*) => {$(
        impl<$($key, $given: Encode<$key>,)* $($rest),*> EncodePrefix<($($key,)* $($rest),*)>
            for ($($given,)*)
        {
            fn encode_prefix(&self, out: &mut Vec<u8>) {
                $(self.$index.encode(out);)*
            }
        }
    )*};
}

tuple_prefixes! {
    (0 A P; B)
    (0 A P; B, C)
    (0 A P; B, C, D)
    (0 A P, 1 B Q; C)
    (0 A P, 1 B Q; C, D)
    (0 A P, 1 B Q, 2 C R; D)
}
