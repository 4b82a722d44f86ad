//! A hash of all that a value shows to serde, including what CBOR leaves out: each `Some`, the
//! names of types, and the widths of numbers. It tells mistakes apart, and not forgeries.

use std::borrow::Cow;
use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use serde::ser::{self, Serialize, Serializer};

pub(crate) fn fingerprint(value: &impl Serialize) -> Result<u64, fmt::Error> {
    value.serialize(Fingerprinter { sorts_text: false })
}

/// A fingerprint that does not see the order of the bytes in a string.
pub(crate) fn anagram(value: &impl Serialize) -> Result<u64, fmt::Error> {
    value.serialize(Fingerprinter { sorts_text: true })
}

fn hash(parts: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(parts)
}

/// Quicker than [`hash`], since it runs for each byte of a `Vec<u8>`.
fn mix(state: u64, next: u64) -> u64 {
    let mixed = (state.rotate_left(23) ^ next).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9)
}

#[derive(Clone, Copy)]
struct Fingerprinter {
    sorts_text: bool,
}

/// The fingerprint of a compound so far, and that of a map's key while its value is to come.
struct Parts {
    of: Fingerprinter,
    so_far: u64,
    key: u64,
}

impl Fingerprinter {
    fn parts(self, kind: impl Hash) -> Result<Parts, fmt::Error> {
        let (of, so_far) = (self, hash(kind));
        Ok(Parts { of, so_far, key: 0 })
    }

    fn text(self, kind: &str, bytes: &[u8]) -> u64 {
        let mut bytes = Cow::from(bytes);
        if self.sorts_text {
            bytes.to_mut().sort_unstable();
        }
        hash((kind, bytes))
    }
}

/// After `self`, each row is a method, its parameters, and its result.
macro_rules! methods {
    ($self:ident; $($method:ident($($name:ident: $type:ty),*) -> $out:ty = $result:expr;)*) => {$(
        fn $method($self, $($name: $type),*) -> Result<$out, fmt::Error> {
            $result
        }
    )*};
}

type Name = &'static str;

impl Serializer for Fingerprinter {
    type Ok = u64;
    type Error = fmt::Error;
    type SerializeSeq = Parts;
    type SerializeTuple = Parts;
    type SerializeTupleStruct = Parts;
    type SerializeTupleVariant = Parts;
    type SerializeMap = Parts;
    type SerializeStruct = Parts;
    type SerializeStructVariant = Parts;

    methods! {
        self;
        serialize_u8(v: u8) -> u64 = Ok(v.into());
        serialize_u16(v: u16) -> u64 = Ok(hash(("u16", v)));
        serialize_u32(v: u32) -> u64 = Ok(hash(("u32", v)));
        serialize_u64(v: u64) -> u64 = Ok(hash(("u64", v)));
        serialize_u128(v: u128) -> u64 = Ok(hash(("u128", v)));
        serialize_i8(v: i8) -> u64 = Ok(hash(("i8", v)));
        serialize_i16(v: i16) -> u64 = Ok(hash(("i16", v)));
        serialize_i32(v: i32) -> u64 = Ok(hash(("i32", v)));
        serialize_i64(v: i64) -> u64 = Ok(hash(("i64", v)));
        serialize_i128(v: i128) -> u64 = Ok(hash(("i128", v)));
        // Rust does not keep a NaN's bits across a conversion.
        serialize_f32(v: f32) -> u64 = Ok(hash(("f32", (!v.is_nan()).then(|| v.to_bits()))));
        serialize_f64(v: f64) -> u64 = Ok(hash(("f64", (!v.is_nan()).then(|| v.to_bits()))));
        serialize_bool(v: bool) -> u64 = Ok(hash(("bool", v)));
        serialize_char(v: char) -> u64 = Ok(hash(("char", v)));
        serialize_str(v: &str) -> u64 = Ok(self.text("str", v.as_bytes()));
        serialize_bytes(v: &[u8]) -> u64 = Ok(self.text("bytes", v));
        serialize_none() -> u64 = Ok(hash("none"));
        serialize_unit() -> u64 = Ok(hash("unit"));
        serialize_unit_struct(name: Name) -> u64 = Ok(hash(("unit", name)));
        serialize_unit_variant(name: Name, index: u32, _variant: Name) -> u64 = Ok(hash((name, index)));
        serialize_seq(_len: Option<usize>) -> Parts = self.parts("seq");
        serialize_map(_len: Option<usize>) -> Parts = self.parts("map");
        serialize_tuple(_len: usize) -> Parts = self.parts("tuple");
        serialize_tuple_struct(name: Name, _len: usize) -> Parts = self.parts(("tuple", name));
        serialize_struct(name: Name, _len: usize) -> Parts = self.parts(("struct", name));
        serialize_tuple_variant(name: Name, index: u32, _variant: Name, _len: usize) -> Parts = self.parts((name, index));
        serialize_struct_variant(name: Name, index: u32, _variant: Name, _len: usize) -> Parts = self.parts((name, index));
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<u64, fmt::Error> {
        Ok(hash(("some", value.serialize(self)?)))
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        name: Name,
        value: &T,
    ) -> Result<u64, fmt::Error> {
        Ok(hash(("newtype", name, value.serialize(self)?)))
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        name: Name,
        index: u32,
        _variant: Name,
        value: &T,
    ) -> Result<u64, fmt::Error> {
        Ok(hash((name, index, value.serialize(self)?)))
    }

    fn is_human_readable(&self) -> bool {
        false
    }
}

impl Parts {
    /// Sets and maps may come back in another order, which a sum does not see.
    fn add(&mut self, item: u64) {
        self.so_far = self.so_far.wrapping_add(mix(!self.key, item));
    }

    fn append(&mut self, item: u64) {
        self.so_far = mix(self.so_far, item);
    }
}

/// Each row is a trait, its method, any name of a field, and how the item joins the others.
macro_rules! compounds {
    ($($compound:ident $method:ident($($field:ident)?) $join:ident $({$($more:tt)*})?;)*) => {$(
        impl ser::$compound for Parts {
            type Ok = u64;
            type Error = fmt::Error;

            fn $method<T: Serialize + ?Sized>(&mut self, $($field: Name,)? item: &T) -> fmt::Result {
                $(self.append(hash($field));)?
                item.serialize(self.of).map(|item| self.$join(item))
            }

            $($($more)*)?

            fn end(self) -> Result<u64, fmt::Error> {
                Ok(hash(self.so_far))
            }
        }
    )*};
}

compounds! {
    SerializeSeq serialize_element() add;
    SerializeTuple serialize_element() append;
    SerializeTupleStruct serialize_field() append;
    SerializeTupleVariant serialize_field() append;
    SerializeStruct serialize_field(field) append;
    SerializeStructVariant serialize_field(field) append;
    SerializeMap serialize_value() add {
        fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> fmt::Result {
            key.serialize(self.of).map(|key| self.key = key)
        }
    };
}
