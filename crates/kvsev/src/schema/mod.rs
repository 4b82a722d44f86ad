//! How a typed map's keys are encoded, and how keys of another type are found among them.

pub(crate) mod key;
mod sample;

pub(crate) use self::sample::Sample;
