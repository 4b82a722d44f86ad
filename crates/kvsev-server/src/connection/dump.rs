//! Lists the keys of one version of the store, as fast as the client takes them.

use std::io;
use std::ops::ControlFlow::{self, Break, Continue};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use kvsev::{AsyncRange, AsyncStore};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use tokio::time::timeout;

use super::Connection;
use crate::cache::{Cache, Fault};
use crate::clock::{NEVER, Time};
use crate::command::Recency;
use crate::held::{Altered, across};
use crate::item::{Cutoff, Item, nominal_size};
use crate::protocol::{Admin, Dump, DumpForm, Reply, THE_CLASS};
use crate::shared::Shared;

/// Lines are sent once there are this many bytes of them.
const PART_SIZE: usize = 64 << 10;
/// Each item is copied and hashed, so a part also ends at so many bytes of them.
const MOST_READ: usize = 1 << 20;
/// A client that takes longer over a part is cut off, since others wait for its turn.
const PART_DEADLINE: Duration = Duration::from_secs(10);
/// How long a dump waits for an earlier one.
const TURN_DEADLINE: Duration = Duration::from_secs(2);
/// memcached's limit.
const LONGEST_CACHEDUMP: usize = 2 << 20;
/// What `metadump` escapes in a key: all but the unreserved characters of a URI.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

/// The lines for the items that are alive at the start.
struct Listing {
    form: DumpForm,
    pairs: AsyncRange,
    cutoff: Cutoff,
    now: Time,
    lines: u64,
    bytes: usize,
    is_over: bool,
}

impl Listing {
    fn new(form: DumpForm, shared: &Shared) -> Self {
        Self {
            form,
            pairs: AsyncStore::from(shared.cache.store().clone()).iter(),
            cutoff: Cutoff::default(),
            now: shared.clock.now(),
            lines: 0,
            bytes: 0,
            is_over: false,
        }
    }

    fn is_at_limit(&self) -> bool {
        matches!(self.form, DumpForm::Cache(most)
            if self.bytes >= LONGEST_CACHEDUMP || (most > 0 && self.lines >= most.into()))
    }

    async fn next_part(&mut self, cache: &Cache) -> Result<Vec<u8>, Fault> {
        let (mut part, mut read) = (Vec::new(), 0);
        while part.len() < PART_SIZE && read < MOST_READ {
            let pair = if self.is_at_limit() {
                None
            } else {
                self.pairs.next().await
            };
            let Some((key, record)) = pair.transpose()? else {
                self.is_over = true;
                break;
            };
            read += key.len() + record.len();
            // It comes first.
            if key == Cutoff::KEY {
                self.cutoff = Cutoff::decode(Some(record))?;
                continue;
            }
            let item = Item::decode(record)?;
            if !self.cutoff.is_dead(&item, self.now) {
                let line = line(
                    self.form,
                    &key,
                    &item,
                    cache.recency(&key, &item, self.now),
                    self.now,
                );
                (self.lines, self.bytes) = (self.lines + 1, self.bytes + line.len());
                part.extend(line);
            }
        }
        Ok(part)
    }
}

fn line(form: DumpForm, key: &[u8], item: &Item, recency: Recency, now: Time) -> Vec<u8> {
    let (len, expires) = (item.data_len(), item.expires);
    match form {
        DumpForm::Cache(_) => {
            format!("ITEM {} [{len} b; {expires} s]\r\n", key.escape_ascii()).into()
        }
        DumpForm::Meta => format!(
            "key={} exp={} la={} cas={} fetch={} cls={THE_CLASS} size={} flags={} \n",
            percent_encode(key, ESCAPED),
            if expires == NEVER {
                -1
            } else {
                i64::from(expires)
            },
            now.saturating_sub(recency.idle_seconds),
            item.cas,
            if recency.fetched { "yes" } else { "no" },
            nominal_size(key.len(), item.flags, len),
            item.flags,
        )
        .into(),
        // A key of the binary protocol may hold a line end.
        DumpForm::Get if item.base64_key || key.iter().any(|&byte| byte <= b' ') => {
            format!("mg {} b\r\n", BASE64_STANDARD.encode(key)).into()
        }
        DumpForm::Get => [b"mg ", key, b"\r\n"].concat(),
    }
}

impl Connection {
    /// Answers the pipeline's next request, which is for a dump.
    pub(super) async fn dump(&mut self) -> io::Result<ControlFlow<()>> {
        let Reply::Admin(Admin::DumpKeys(dump), _) = self.session.pipeline.replies.pop()? else {
            return Err(Altered.into());
        };
        let Err(error) = self.list(dump).await? else {
            return Ok(Continue(()));
        };
        self.session.writer.fixed(format!("{error}\r\n").as_bytes());
        // memcached-tool passes over every error, and reads on until `END` or the connection's end.
        Ok(match dump.form {
            DumpForm::Cache(_) => Continue(()),
            DumpForm::Meta | DumpForm::Get => Break(()),
        })
    }

    /// The inner error is the line that takes the place of the rest.
    async fn list(&mut self, dump: Dump) -> io::Result<Result<(), String>> {
        let shared = Arc::clone(&self.shared);
        let (refusal, first, last) = match dump.form {
            DumpForm::Cache(_) => ("CLIENT_ERROR stats cachedump not allowed", "", "END\r\n"),
            DumpForm::Meta => ("ERROR metadump not allowed", "OK\r\n", "END\r\n"),
            DumpForm::Get => ("ERROR key dump not allowed", "OK\r\n", "EN\r\n"),
        };
        if !shared.config.allow_dump {
            return Ok(Err(refusal.into()));
        }
        if !dump.has_items {
            self.session.writer.fixed([first, last].concat().as_bytes());
            return Ok(Ok(()));
        }
        let turn = pin!(timeout(TURN_DEADLINE, shared.dump_turn.acquire()));
        let Ok(Ok(_turn)) = across(&mut self.session, turn).await? else {
            return Ok(Err("BUSY currently processing crawler request".into()));
        };
        self.session.writer.fixed(first.as_bytes());
        let mut listing = Listing::new(dump.form, &shared);
        while !listing.is_over {
            self.expect_reply(2 * PART_SIZE, shared.config.whole_deadline())
                .await?;
            let part = timeout(
                shared.config.whole_deadline(),
                listing.next_part(&shared.cache),
            );
            match (across(&mut self.session, pin!(part)).await?).unwrap_or(Err(Fault::Overdue)) {
                Ok(part) => self.session.writer.fixed(&part),
                Err(Fault::Store(kvsev::Error::ViewExpired)) => {
                    return Ok(Err(
                        "SERVER_ERROR too many items changed during the dump".into()
                    ));
                }
                Err(fault) => {
                    let failure = shared.cache.report(b"", &fault);
                    return Ok(Err(format!("SERVER_ERROR {}", failure.message())));
                }
            }
            timeout(PART_DEADLINE, self.send()).await??;
            self.give_way().await?;
        }
        self.session.writer.fixed(last.as_bytes());
        Ok(Ok(()))
    }
}
