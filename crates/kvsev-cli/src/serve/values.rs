//! Reads the values of memcached's flags.
//!
//! memcached takes a number's first digits and drops the rest, so to it `-m 2g` is 2 MiB. Here a
//! value has its plain meaning, or is refused.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use clap::builder::{PossibleValue, TypedValueParser};
use clap::{Arg, Command};

const MIB: usize = 1 << 20;

/// Skips white space around a value. `"-m 64"` as one argument has the value `" 64"`.
#[derive(Clone)]
pub(super) struct Trimmed<P>(pub(super) P);

impl<P: TypedValueParser> TypedValueParser for Trimmed<P> {
    type Value = P::Value;

    fn parse_ref(
        &self,
        command: &Command,
        arg: Option<&Arg>,
        value: &OsStr,
    ) -> Result<P::Value, clap::Error> {
        let value = OsStr::from_bytes(value.as_bytes().trim_ascii());
        self.0.parse_ref(command, arg, value)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        self.0.possible_values()
    }
}

pub(super) fn bytes(text: &str) -> Result<usize, &'static str> {
    let size = split_unit(text, 1).and_then(|(count, unit)| unit.checked_mul(count.parse().ok()?));
    size.ok_or("expected a size such as 1048576, 512k or 2m")
}

pub(super) fn mebibytes(text: &str) -> Result<u32, &'static str> {
    let size = split_unit(text, MIB).and_then(|(count, unit)| match unit {
        ..MIB => None,
        MIB => without_fraction(count).parse().ok(),
        _ => u32::try_from(unit / MIB)
            .ok()?
            .checked_mul(count.parse().ok()?),
    });
    size.ok_or("expected a number of MiB, or a size such as 512m or 2g")
}

/// The count, and the bytes in its unit. Every unit is a power of 1024, as in memcached.
fn split_unit(text: &str, default: usize) -> Option<(&str, usize)> {
    let count = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit = match &*text[count.len()..].to_ascii_lowercase() {
        "" => default,
        "b" => 1,
        "k" | "kb" | "ki" | "kib" => 1 << 10,
        "m" | "mb" | "mi" | "mib" => MIB,
        "g" | "gb" | "gi" | "gib" => 1 << 30,
        _ => return None,
    };
    Some((count.trim_end(), unit))
}

/// A template that works out a share of a container's memory can give `921.6`.
fn without_fraction(count: &str) -> &str {
    match count.split_once('.') {
        Some((whole, fraction)) if fraction.bytes().all(|c| c.is_ascii_digit()) => whole,
        _ => count,
    }
}
