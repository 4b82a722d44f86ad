//! What a daemon answers.

use alloc::vec::Vec;

use super::{
    Fingerprint, Id, LastingClient, MAX_KEPT, Refusal, WireError,
    codec::{Reader, put_bytes, put_len, put_text},
};
use crate::{HostError, HostInfo, MAX_MESSAGE, Platform};

const MAX_CERTIFICATES: usize = 16;

/// A guest that a lasting client holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kept {
    /// The id of the request that made it.
    pub id: Id,
    /// What it published when it booted.
    pub greeting: Vec<u8>,
    /// Its reply to its last call, if it has had one.
    pub reply: Option<Vec<u8>>,
}

/// How a request ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It was done, and there is nothing to tell.
    Done,
    /// The host's description, but for [whether its keys last](Self::KeysLast), its
    /// [boot id](Self::BootId) and [page swapping](Self::CanDisablePageSwap).
    Info(HostInfo),
    /// A new guest's greeting, or a guest's reply.
    Message(Vec<u8>),
    /// The host behind the daemon failed.
    Failed(HostError),
    /// The daemon did not run it.
    Refused(Refusal),
    /// A lasting client was taken over.
    TakenOver {
        /// The new holder's ids must be above this.
        last_id: Id,
        /// The guests that still run, oldest first.
        guests: Vec<Kept>,
    },
    /// What a lasting client's guests replied to a look, oldest first.
    Messages(Vec<Vec<u8>>),
    /// The host's [`has_lasting_keys`](HostInfo::has_lasting_keys).
    KeysLast(bool),
    /// The host's [`boot_id`](HostInfo::boot_id).
    BootId(Option<[u8; 16]>),
    /// The host's [`can_disable_page_swap`](HostInfo::can_disable_page_swap).
    CanDisablePageSwap(bool),
    /// The lasting clients that were listed, or freed.
    Lasting(Vec<LastingClient>),
}

/// The answer to one request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reply {
    /// The request that this answers.
    pub request: Fingerprint,
    /// How it ended.
    pub outcome: Outcome,
}

impl Reply {
    /// The message's bytes. An error's text is cut down to one short line.
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(256);
        out.extend(self.request.0);
        match &self.outcome {
            Outcome::Done => out.push(0),
            Outcome::Info(info) => {
                out.push(1);
                put_info(&mut out, info);
            }
            Outcome::Message(message) => {
                out.push(2);
                put_bytes(&mut out, message);
            }
            Outcome::Failed(error) => {
                out.push(3);
                put_error(&mut out, error);
            }
            Outcome::Refused(refusal) => {
                out.push(4);
                refusal.put(&mut out);
            }
            Outcome::TakenOver { last_id, guests } => {
                out.push(5);
                out.extend(last_id.0.to_le_bytes());
                put_len(&mut out, guests.len());
                guests.iter().for_each(|guest| put_kept(&mut out, guest));
            }
            Outcome::Messages(messages) => {
                out.push(6);
                put_list(&mut out, messages);
            }
            Outcome::KeysLast(last) => out.extend([7, (*last).into()]),
            Outcome::CanDisablePageSwap(can) => out.extend([9, (*can).into()]),
            Outcome::BootId(id) => {
                out.extend([8, id.is_some().into()]);
                out.extend(id.iter().flatten());
            }
            Outcome::Lasting(clients) => {
                out.push(10);
                put_len(&mut out, clients.len());
                clients.iter().for_each(|client| client.put(&mut out));
            }
        }
        out
    }

    /// Parses a whole message.
    pub fn decode(message: &[u8]) -> Result<Self, WireError> {
        Reader::whole(message, |reader| {
            let request = Fingerprint(reader.array()?);
            let outcome = match reader.u8()? {
                0 => Outcome::Done,
                1 => Outcome::Info(read_info(reader)?),
                2 => Outcome::Message(reader.bytes(MAX_MESSAGE)?.to_vec()),
                3 => Outcome::Failed(read_error(reader)?),
                4 => Outcome::Refused(Refusal::read(reader)?),
                5 => Outcome::TakenOver {
                    last_id: Id(reader.u64()?),
                    guests: (0..reader.len(MAX_KEPT)?)
                        .map(|_| read_kept(reader))
                        .collect::<Result<_, _>>()?,
                },
                6 => Outcome::Messages(read_list(reader, MAX_KEPT, MAX_MESSAGE)?),
                7 => Outcome::KeysLast(reader.flag()?),
                8 => Outcome::BootId(reader.flag()?.then(|| reader.array()).transpose()?),
                9 => Outcome::CanDisablePageSwap(reader.flag()?),
                10 => Outcome::Lasting(
                    (0..reader.len(MAX_KEPT)?)
                        .map(|_| LastingClient::read(reader))
                        .collect::<Result<_, _>>()?,
                ),
                _ => return Err(WireError::Malformed),
            };
            Ok(Self { request, outcome })
        })
    }
}

fn put_info(out: &mut Vec<u8>, info: &HostInfo) {
    out.push(match info.platform {
        Platform::Simulated => 0,
        Platform::Kvm => 1,
        Platform::Snp => 2,
    });
    out.push(info.proves_decommission.into());
    put_list(out, &info.certificates);
}

fn read_info(reader: &mut Reader<'_>) -> Result<HostInfo, WireError> {
    let platform = match reader.u8()? {
        0 => Platform::Simulated,
        1 => Platform::Kvm,
        2 => Platform::Snp,
        _ => return Err(WireError::Malformed),
    };
    let proves = reader.flag()?;
    let certificates = read_list(reader, MAX_CERTIFICATES, usize::MAX)?;
    Ok(HostInfo::new(platform, certificates).with_decommission_proof(proves))
}

fn put_list(out: &mut Vec<u8>, items: &[Vec<u8>]) {
    put_len(out, items.len());
    items.iter().for_each(|item| put_bytes(out, item));
}

fn read_list(
    reader: &mut Reader<'_>,
    max_items: usize,
    max_len: usize,
) -> Result<Vec<Vec<u8>>, WireError> {
    (0..reader.len(max_items)?)
        .map(|_| reader.bytes(max_len).map(<[u8]>::to_vec))
        .collect()
}

fn put_kept(out: &mut Vec<u8>, guest: &Kept) {
    out.extend(guest.id.0.to_le_bytes());
    put_bytes(out, &guest.greeting);
    out.push(guest.reply.is_some().into());
    if let Some(reply) = &guest.reply {
        put_bytes(out, reply);
    }
}

fn read_kept(reader: &mut Reader<'_>) -> Result<Kept, WireError> {
    Ok(Kept {
        id: Id(reader.u64()?),
        greeting: reader.bytes(MAX_MESSAGE)?.to_vec(),
        reply: match reader.flag()? {
            true => Some(reader.bytes(MAX_MESSAGE)?.to_vec()),
            false => None,
        },
    })
}

fn put_error(out: &mut Vec<u8>, error: &HostError) {
    let (tag, text) = match error {
        HostError::Unreachable(text) => (0, Some(text)),
        HostError::Gone => (1, None),
        HostError::Hung => (2, None),
        HostError::Faulted(text) => (3, Some(text)),
        HostError::Launch(text) => (4, Some(text)),
        HostError::Refused(text) => (5, Some(text)),
    };
    out.push(tag);
    if let Some(text) = text {
        put_text(out, text);
    }
}

fn read_error(reader: &mut Reader<'_>) -> Result<HostError, WireError> {
    match reader.u8()? {
        0 => reader.text().map(HostError::Unreachable),
        1 => Ok(HostError::Gone),
        2 => Ok(HostError::Hung),
        3 => reader.text().map(HostError::Faulted),
        4 => reader.text().map(HostError::Launch),
        5 => reader.text().map(HostError::Refused),
        _ => Err(WireError::Malformed),
    }
}
