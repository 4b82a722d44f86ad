//! Requests that are about the server, and not about an item.
//!
//! A new one needs a variant of [`Admin`], an arm in [`parse`], and an arm in the connection's
//! `administer`. It runs once all earlier requests are answered, and before any later one is read.

use super::text::{BAD_FORMAT, ERROR, Line, Refusal};
use super::{Pipeline, Reply, VERSION};
use crate::number;

const SLAB_CLASSES: u32 = 64;
/// The slab class of every item.
pub(crate) const THE_CLASS: u32 = 1;

#[derive(Debug, PartialEq, Hash)]
pub(crate) enum Admin {
    Stats(StatsGroup),
    ResetStats,
    TrackPrefixes(bool),
    DumpPrefixes,
    DumpKeys(Dump),
    MemoryLimit { mebibytes: u32 },
    RefreshCertificates,
    Shutdown { mode_is_valid: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub(crate) struct Dump {
    pub(crate) form: DumpForm,
    /// Whether it asks for [`THE_CLASS`].
    pub(crate) has_items: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub(crate) enum DumpForm {
    /// `stats cachedump`, up to so many items unless that is 0.
    Cache(u32),
    /// `lru_crawler metadump`
    Meta,
    /// `lru_crawler mgdump`
    Get,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub(crate) enum StatsGroup {
    General,
    Settings,
    Slabs,
    Items,
    Sizes,
    Connections,
}

pub(crate) enum AdminReply {
    /// A line of the text protocol.
    Line(&'static str),
    Stats(Vec<(String, String)>),
    /// Whole lines of the text protocol.
    Dump(Vec<u8>),
}

impl Admin {
    /// The request that these words after `stats` make.
    pub(super) fn stats(words: &[&[u8]]) -> Result<Self, Refusal> {
        Ok(match words {
            [] => Self::Stats(StatsGroup::General),
            [b"settings", ..] => Self::Stats(StatsGroup::Settings),
            [b"slabs", ..] => Self::Stats(StatsGroup::Slabs),
            [b"items", ..] => Self::Stats(StatsGroup::Items),
            [b"sizes", ..] => Self::Stats(StatsGroup::Sizes),
            [b"conns", ..] => Self::Stats(StatsGroup::Connections),
            [b"reset", ..] => Self::ResetStats,
            [b"detail", b"on", ..] => Self::TrackPrefixes(true),
            [b"detail", b"off", ..] => Self::TrackPrefixes(false),
            [b"detail", b"dump", ..] => Self::DumpPrefixes,
            [b"detail", ..] => return Err("CLIENT_ERROR usage: stats detail on|off|dump"),
            [b"cachedump", class, limit, ..] => {
                let number = |word| number::unsigned(word).ok_or(BAD_FORMAT);
                match (number(class)?, number(limit)?) {
                    (SLAB_CLASSES.., _) => return Err("CLIENT_ERROR Illegal slab id"),
                    (class, limit) => Self::DumpKeys(Dump {
                        form: DumpForm::Cache(limit),
                        has_items: class == THE_CLASS,
                    }),
                }
            }
            [b"cachedump", ..] => return Err("CLIENT_ERROR bad command line"),
            _ => return Err(ERROR),
        })
    }
}

pub(super) fn parse(line: &mut Line<'_>, pipeline: &mut Pipeline) -> Result<(), Refusal> {
    let admin = match line.words {
        [b"stats", words @ ..] => Admin::stats(words)?,
        [b"cache_memlimit", limit, ..] => {
            line.expect_words(2)?;
            let mebibytes = number::unsigned(limit).ok_or(ERROR)?;
            Admin::MemoryLimit { mebibytes }
        }
        [b"lru_crawler", b"metadump", classes] => crawl(DumpForm::Meta, classes)?,
        [b"lru_crawler", b"mgdump", classes] => crawl(DumpForm::Get, classes)?,
        [b"refresh_certs", ..] => {
            line.heed_noreply();
            Admin::RefreshCertificates
        }
        [b"shutdown", mode @ ..] => Admin::Shutdown {
            mode_is_valid: matches!(mode, [] | [b"graceful"]),
        },
        [b"version", ..] => {
            pipeline.line(&format!("VERSION {VERSION}"));
            return Ok(());
        }
        words if words[0] == b"quit" || is_http(words) => {
            pipeline.push(Reply::Close);
            return Ok(());
        }
        _ => {
            check_tuning(line)?;
            line.say("OK", pipeline);
            return Ok(());
        }
    };
    pipeline.push(Reply::Admin(admin, line.style(None)));
    Ok(())
}

fn crawl(form: DumpForm, classes: &[u8]) -> Result<Admin, Refusal> {
    let has_items = match classes {
        b"all" | b"hash" => true,
        _ => classes
            .split(|&byte| byte == b',')
            .try_fold(false, |found, class| match number::unsigned(class) {
                Some(class @ 1..SLAB_CLASSES) => Ok(found || class == THE_CLASS),
                _ => Err("BADCLASS invalid class id"),
            })?,
    };
    Ok(Admin::DumpKeys(Dump { form, has_items }))
}

/// A browser can be made to post commands in the body of a request, so none of that is read.
fn is_http(words: &[&[u8]]) -> bool {
    matches!(words, [[b'A'..=b'Z', _, ..], .., last] if last.starts_with(b"HTTP/"))
}

/// memcached's tuning commands have nothing to tune here, and its streams are turned off.
fn check_tuning(line: &mut Line<'_>) -> Result<(), Refusal> {
    let check_number = |word| number::unsigned::<u32>(word).map(drop).ok_or(BAD_FORMAT);
    match line.words {
        [b"verbosity", level, ..] => {
            line.expect_words(2)?;
            check_number(level)
        }
        [b"slabs", b"automove", b"ratio", _, ..]
        | [b"lru", b"tune", _, _, _, _, ..]
        | [b"lru", b"mode", b"flat" | b"segmented", ..]
        | [b"lru", b"temp_ttl", _, ..] => {
            line.heed_noreply();
            Ok(())
        }
        [b"slabs", b"automove", level, ..] => {
            line.heed_noreply();
            check_number(level)
        }
        [b"slabs", b"reassign", _, _] => Err("CLIENT_ERROR slab reassignment disabled"),
        [b"lru_crawler", b"enable" | b"disable"] | [b"lru_crawler", b"crawl", _] => Ok(()),
        [b"lru_crawler", b"tocrawl" | b"sleep", amount] => check_number(amount),
        [b"watch", ..] => Err("CLIENT_ERROR watch commands not allowed"),
        _ => Err(ERROR),
    }
}
