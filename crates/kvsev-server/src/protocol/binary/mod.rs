//! The binary protocol's requests.

mod header;
mod reply;

use zerocopy::FromBytes;
use zerocopy::big_endian::{U32, U64};

use self::header::{Header, Verb};
pub(crate) use self::reply::Echo;
use self::reply::{AUTH_FAILURE, Fault, INVALID_ARGUMENTS, NOT_FOUND, UNKNOWN_COMMAND};
pub(super) use self::reply::{INTERNAL_ERROR, NO_MEMORY, TOO_LARGE};
use super::{Admin, Parser, Pipeline, Progress, Reply, Style, Upload, VERSION};
use crate::clock::{Time, expiry};
use crate::command::{Command, Count, Delete, Extras, Fetch, Mode, Op, Step, Store};
use crate::item::{Item, Key, MAX_KEY_LEN};

pub(super) const REQUEST_MAGIC: u8 = 0x80;

/// As a counter's expiry, this says not to create it.
const DO_NOT_CREATE: u32 = u32::MAX;

#[derive(FromBytes)]
#[repr(C)]
struct CounterExtras {
    delta: U64,
    initial: U64,
    exptime: U32,
}

/// A request, up to its value.
struct Packet<'a> {
    echo: Echo,
    cas: u64,
    extras: &'a [u8],
    key: &'a [u8],
    value_len: usize,
    now: Time,
}

fn require(condition: bool) -> Result<(), Fault> {
    condition.then_some(()).ok_or(INVALID_ARGUMENTS)
}

impl Packet<'_> {
    fn extras<T: FromBytes>(&self) -> Result<T, Fault> {
        T::read_from_bytes(self.extras).map_err(|_| INVALID_ARGUMENTS)
    }

    fn key(&self) -> Result<Key, Fault> {
        require(!self.key.is_empty()).map(|()| Key::from_slice(self.key))
    }

    fn expiry(&self, exptime: U32) -> Time {
        expiry(exptime.get().into(), self.now)
    }

    fn store(&self, mode: Mode) -> Result<Store, Fault> {
        let mut item = Item {
            cas: self.cas,
            ..Item::default()
        };
        if matches!(mode, Mode::Append | Mode::Prepend) {
            return self.extras().map(|()| Store { mode, item });
        }
        let [flags, exptime]: [U32; 2] = self.extras()?;
        (item.flags, item.expires) = (flags.get(), self.expiry(exptime));
        let mode = if self.cas == 0 { mode } else { Mode::Swap };
        Ok(Store { mode, item })
    }

    fn count(&self, down: bool) -> Result<Count, Fault> {
        let extras: CounterExtras = self.extras()?;
        let create = Step::Create(self.expiry(extras.exptime));
        let create = (extras.exptime != DO_NOT_CREATE).then_some(create);
        Ok(Count {
            down,
            delta: extras.delta.get(),
            initial: extras.initial.get(),
            cas: self.cas,
            new_cas: None,
            steps: create.into_iter().collect(),
        })
    }

    fn flush_time(&self) -> Result<Option<Time>, Fault> {
        require(self.key.is_empty())?;
        let delay = match self.extras {
            [] => U32::ZERO,
            _ => self.extras()?,
        };
        Ok((delay != 0).then(|| self.expiry(delay)))
    }
}

impl Parser {
    pub(super) fn binary_request(
        &mut self,
        input: &[u8],
        now: Time,
        pipeline: &mut Pipeline,
    ) -> Progress {
        let (header, rest) = Header::read_from_prefix(input).ok()?;
        if header.magic != REQUEST_MAGIC {
            pipeline.push(Reply::Close);
            return None;
        }
        let (extras, rest) = rest.split_at_checked(header.extras_len.into())?;
        let (key, rest) = rest.split_at_checked(header.key_len.get().into())?;
        let echo = Echo::of(&header);
        let value_len = (header.body_len.get() as usize).checked_sub(extras.len() + key.len());
        let parsed = value_len.ok_or(UNKNOWN_COMMAND).and_then(|value_len| {
            let packet = Packet {
                echo,
                cas: header.cas.get(),
                extras,
                key,
                value_len,
                now,
            };
            self.dispatch_packet(&packet, pipeline)
        });
        if let Err(fault) = parsed {
            pipeline.say(echo.fault(fault));
            pipeline.push(Reply::Close);
        }
        Some(input.len() - rest.len())
    }

    /// An error ends the connection.
    fn dispatch_packet(
        &mut self,
        packet: &Packet<'_>,
        pipeline: &mut Pipeline,
    ) -> Result<(), Fault> {
        let (echo, style) = (packet.echo, Style::Binary(packet.echo));
        require(packet.key.len() <= MAX_KEY_LEN)?;
        require(packet.value_len == 0 || matches!(echo.verb, Verb::Store(_) | Verb::Unknown))?;
        match echo.verb {
            Verb::Store(mode) => {
                let upload = Upload {
                    key: packet.key()?,
                    store: packet.store(mode)?,
                    extras: Extras::default(),
                    len: packet.value_len,
                    replaces: mode == Mode::Set,
                    style,
                };
                self.expect_value(upload, pipeline);
            }
            Verb::Get { .. } => {
                packet.extras::<()>()?;
                let op = Op::Fetch(Fetch::default());
                pipeline.command(Command::Item(packet.key()?, op), style);
            }
            Verb::GetAndTouch { .. } | Verb::Touch => {
                let mut fetch = Fetch::touching(Some(packet.expiry(packet.extras()?)));
                fetch.is_bare = echo.verb == Verb::Touch;
                let op = Op::Fetch(fetch);
                pipeline.command(Command::Item(packet.key()?, op), style);
            }
            Verb::Delete => {
                packet.extras::<()>()?;
                let op = Op::Delete(Delete {
                    cas: (packet.cas != 0).then_some(packet.cas),
                    ..Delete::default()
                });
                pipeline.command(Command::Item(packet.key()?, op), style);
            }
            Verb::Count { down } => {
                let op = Op::Count(packet.count(down)?);
                pipeline.command(Command::Item(packet.key()?, op), style);
            }
            Verb::Flush => match packet.flush_time()? {
                at if self.allow_flush => pipeline.command(Command::Flush(at), style),
                _ => pipeline.say(echo.fault(AUTH_FAILURE)),
            },
            Verb::Stat => {
                packet.extras::<()>()?;
                let words = packet.key.split(|&byte| byte == b' ');
                let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
                match Admin::stats(&words) {
                    Ok(Admin::DumpKeys(_)) | Err(_) => pipeline.say(echo.fault(NOT_FOUND)),
                    Ok(admin) => pipeline.push(Reply::Admin(admin, style)),
                }
            }
            Verb::Noop | Verb::Version | Verb::Quit => {
                require(packet.key.is_empty() && packet.extras.is_empty())?;
                let is_version = echo.verb == Verb::Version;
                pipeline.say(echo.success(if is_version { VERSION } else { "" }));
                if echo.verb == Verb::Quit {
                    pipeline.push(Reply::Close);
                }
            }
            Verb::Unknown => {
                pipeline.say(echo.fault(UNKNOWN_COMMAND));
                self.skip_value(packet.value_len);
            }
        }
        Ok(())
    }
}
