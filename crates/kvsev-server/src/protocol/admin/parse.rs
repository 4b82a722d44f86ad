//! The words that ask for an [`Admin`] request, and those that are only acknowledged.

use super::{Admin, Dump, DumpForm, StatsGroup, THE_CLASS};
use crate::number;
use crate::protocol::line::{BAD_FORMAT, ERROR, Line, Refusal};
use crate::protocol::{Pipeline, Reply, VERSION};

const SLAB_CLASSES: u32 = 64;

impl Admin {
    /// The request that these words after `stats` make.
    pub(in crate::protocol) fn stats(words: &[&[u8]]) -> Result<Self, Refusal> {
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

pub(in crate::protocol) fn parse(
    line: &mut Line<'_>,
    pipeline: &mut Pipeline,
) -> Result<(), Refusal> {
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
