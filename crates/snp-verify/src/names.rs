//! Reads bulletins and profiles by the names that people type.

use std::str::FromStr;

use crate::{Bulletin, InputError, Profile, show};

impl FromStr for Bulletin {
    type Err = InputError;

    fn from_str(name: &str) -> Result<Self, InputError> {
        let is_named = |known: &Self| known.to_string().eq_ignore_ascii_case(name.trim());
        Self::all().find(is_named).ok_or_else(|| {
            let (name, known) = (show::quoted(name), show::joined(Self::all(), ", "));
            InputError::WrongKind {
                expected: "a bulletin of the table",
                found: format!("{name}; the table has {known}"),
            }
        })
    }
}

impl FromStr for Profile {
    type Err = InputError;

    fn from_str(name: &str) -> Result<Self, InputError> {
        [Self::Baseline, Self::Standard, Self::Strict]
            .into_iter()
            .find(|profile| profile.name().eq_ignore_ascii_case(name.trim()))
            .ok_or_else(|| InputError::WrongKind {
                expected: "baseline, standard or strict",
                found: show::quoted(name),
            })
    }
}
