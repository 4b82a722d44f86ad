//! The protocol of attested connections.

#![expect(missing_docs, reason = "docs/spec/attested.md specifies each message")]

use std::io;

use sha2::{Digest, Sha256, Sha512};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Head;

/// The first bytes in each direction. To memcached's protocols it is an unknown command.
pub const GREETING: &[u8] = b"kvsev-attested 1\r\n";

/// The limit of a frame that carries no value and no signed head.
pub const SMALL_FRAME: usize = 1 << 20;

/// memcached's limit.
pub const MAX_KEY_LEN: usize = 250;

/// What follows an item's data in its record.
#[derive(Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Trailer {
    pub cas: U64,
    pub flags: U32,
    pub expires: U32,
    pub stored: U32,
    pub marks: u8,
}

const EXPORTER_LABEL: &[u8] = b"EXPORTER-kvsev-attested-v1";
const BINDING_DOMAIN: &[u8; 16] = b"kvsev server  v1";
const MAX_FIELDS: usize = 40;

/// What a server is doing, which its evidence binds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    AwaitingOwner = 0,
    Serving = 1,
    /// It keeps its keys from being listed, and so proves no miss.
    ServingWithoutDumps = 2,
}

impl Stage {
    fn decode(field: &[u8]) -> Option<Self> {
        match field {
            [0] => Some(Self::AwaitingOwner),
            [1] => Some(Self::Serving),
            [2] => Some(Self::ServingWithoutDumps),
            _ => None,
        }
    }
}

/// What a server's REPORT_DATA must be, on the connection of which `tls` is either end.
pub fn report_data<Side>(
    stage: Stage,
    store_id: &[u8; 32],
    certificate: &[u8],
    tls: &rustls::ConnectionCommon<Side>,
) -> io::Result<[u8; 64]> {
    // Under TLS 1.2, someone in the middle can give two connections the same exporter.
    if tls.protocol_version() != Some(rustls::ProtocolVersion::TLSv1_3) {
        return Err(io::Error::other("attestation needs TLS 1.3"));
    }
    let exporter = tls.export_keying_material([0; 32], EXPORTER_LABEL, None);
    let hasher = Sha512::new_with_prefix(BINDING_DOMAIN)
        .chain_update([stage as u8])
        .chain_update(store_id)
        .chain_update(Sha256::digest(certificate))
        .chain_update(exporter.map_err(io::Error::other)?);
    Ok(hasher.finalize().into())
}

/// As much of that as a quote carries. Azure's vTPM takes a nonce of 50 bytes at most.
pub fn quote_nonce(report_data: &[u8; 64]) -> &[u8] {
    &report_data[..48]
}

/// What a vTPM says of its PCRs.
#[derive(Clone, Debug, PartialEq)]
pub struct Quote {
    /// A TPMS_ATTEST.
    pub message: Vec<u8>,
    pub signature: Vec<u8>,
    pub pcrs: Vec<[u8; 32]>,
}

#[derive(Clone, PartialEq)]
#[expect(missing_debug_implementations, reason = "it may hold secret keys")]
pub enum Request<'a> {
    Evidence,
    Get {
        key: &'a [u8],
    },
    Set {
        key: &'a [u8],
        value: &'a [u8],
        flags: u32,
        expires: u32,
    },
    SignedHead {
        nonce: [u8; 32],
        since: u64,
    },
    Provision {
        /// Whether the server is to create its store, and not to open it.
        create: bool,
        owner_key: &'a [u8],
        tls_key: &'a [u8],
        chain: Vec<&'a [u8]>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Reply<'a> {
    Evidence {
        stage: Stage,
        store_id: [u8; 32],
        report: &'a [u8],
        certificates: Vec<&'a [u8]>,
    },
    /// The evidence of a server in an Azure confidential VM.
    VtpmEvidence {
        stage: Stage,
        store_id: [u8; 32],
        hcl_report: &'a [u8],
        quote: Quote,
    },
    /// The key's proof and, after a `Get`, that of the record of `flush_all`.
    Proved {
        head: Head,
        proofs: Vec<&'a [u8]>,
    },
    /// The key has no live item, on the server's word.
    UnprovedMiss,
    SignedHead(&'a [u8]),
    /// The server serves with the keys that it was handed.
    Provisioned,
    /// It has the keys and is starting. Another reply follows.
    Starting,
    /// Nothing was done. Ask again later.
    Busy,
    Failed(&'a str),
}

fn join(kind: u8, fields: &[&[u8]], more: &[&[u8]]) -> Vec<u8> {
    let fields = || fields.iter().chain(more);
    let mut frame = Vec::with_capacity(1 + fields().map(|field| 4 + field.len()).sum::<usize>());
    frame.push(kind);
    for field in fields() {
        frame.extend(length(field).to_be_bytes());
        frame.extend_from_slice(field);
    }
    frame
}

/// Every limit is lower, so a length that does not fit is refused when it is read.
fn length(bytes: &[u8]) -> u32 {
    u32::try_from(bytes.len()).unwrap_or(u32::MAX)
}

fn split(frame: &[u8]) -> Option<(u8, Vec<&[u8]>)> {
    let (&kind, mut rest) = frame.split_first()?;
    let mut fields = Vec::new();
    while !rest.is_empty() && fields.len() < MAX_FIELDS {
        let len = u32::from_be_bytes(fixed(rest.split_off(..4)?)?);
        fields.push(rest.split_off(..len as usize)?);
    }
    rest.is_empty().then_some((kind, fields))
}

fn fixed<T: FromBytes>(field: &[u8]) -> Option<T> {
    T::read_from_bytes(field).ok()
}

impl<'a> Request<'a> {
    pub fn encode(&self) -> Vec<u8> {
        match self {
            Self::Evidence => join(1, &[], &[]),
            Self::Get { key } => join(2, &[key], &[]),
            Self::Set {
                key,
                value,
                flags,
                expires,
            } => {
                let numbers: [&[u8]; 2] = [&flags.to_be_bytes(), &expires.to_be_bytes()];
                join(3, &[key, value], &numbers)
            }
            Self::SignedHead { nonce, since } => join(4, &[nonce, &since.to_be_bytes()], &[]),
            Self::Provision {
                create,
                owner_key,
                tls_key,
                chain,
            } => join(5 + u8::from(*create), &[owner_key, tls_key], chain),
        }
    }

    pub fn decode(frame: &'a [u8]) -> Option<Self> {
        let (kind, fields) = split(frame)?;
        Some(match (kind, &fields[..]) {
            (1, []) => Self::Evidence,
            (2, &[key]) => Self::Get { key },
            (3, &[key, value, flags, expires]) => Self::Set {
                key,
                value,
                flags: u32::from_be_bytes(fixed(flags)?),
                expires: u32::from_be_bytes(fixed(expires)?),
            },
            (4, &[nonce, since]) => Self::SignedHead {
                nonce: fixed(nonce)?,
                since: u64::from_be_bytes(fixed(since)?),
            },
            (5 | 6, &[owner_key, tls_key, ref chain @ ..]) => Self::Provision {
                create: kind == 6,
                owner_key,
                tls_key,
                chain: chain.into(),
            },
            _ => return None,
        })
    }
}

impl<'a> Reply<'a> {
    pub fn encode(&self) -> Vec<u8> {
        match self {
            Self::Evidence {
                stage,
                store_id,
                report,
                certificates,
            } => join(0x81, &[&[*stage as u8], store_id, report], certificates),
            Self::Proved { head, proofs } => join(0x82, &[head.as_ref().as_bytes()], proofs),
            Self::UnprovedMiss => join(0x83, &[], &[]),
            Self::SignedHead(signed) => join(0x84, &[signed], &[]),
            Self::Provisioned => join(0x85, &[], &[]),
            Self::Starting => join(0x86, &[], &[]),
            Self::VtpmEvidence {
                stage,
                store_id,
                hcl_report,
                quote,
            } => join(
                0x87,
                &[&[*stage as u8], store_id, hcl_report],
                &[&quote.message, &quote.signature, quote.pcrs.as_flattened()],
            ),
            Self::Busy => join(0xfe, &[], &[]),
            Self::Failed(why) => join(0xff, &[why.as_bytes()], &[]),
        }
    }

    pub fn decode(frame: &'a [u8]) -> Option<Self> {
        let (kind, fields) = split(frame)?;
        Some(match (kind, &fields[..]) {
            (0x81, &[stage, store_id, report, ref certificates @ ..]) => Self::Evidence {
                stage: Stage::decode(stage)?,
                store_id: fixed(store_id)?,
                report,
                certificates: certificates.into(),
            },
            (0x82, &[head, ref proofs @ ..]) => Self::Proved {
                head: auth_protocol::Head::into(fixed(head)?),
                proofs: proofs.into(),
            },
            (0x83, []) => Self::UnprovedMiss,
            (0x84, &[signed]) => Self::SignedHead(signed),
            (0x85, []) => Self::Provisioned,
            (0x86, []) => Self::Starting,
            (0x87, &[stage, store_id, hcl_report, message, signature, pcrs]) => {
                Self::VtpmEvidence {
                    stage: Stage::decode(stage)?,
                    store_id: fixed(store_id)?,
                    hcl_report,
                    quote: Quote {
                        message: message.into(),
                        signature: signature.into(),
                        pcrs: <[[u8; 32]]>::ref_from_bytes(pcrs).ok()?.into(),
                    },
                }
            }
            (0xfe, []) => Self::Busy,
            (0xff, &[why]) => Self::Failed(str::from_utf8(why).ok()?),
            _ => return None,
        })
    }
}

pub async fn send(stream: &mut (impl AsyncWrite + Unpin), frame: &[u8]) -> io::Result<()> {
    // One write makes one TLS record of a short frame and its length.
    let (start, rest) = frame.split_at(frame.len().min(16_000));
    let start = zeroize::Zeroizing::new([&length(frame).to_be_bytes(), start].concat());
    stream.write_all(&start).await?;
    stream.write_all(rest).await?;
    stream.flush().await
}

/// The next frame, or the length of one that is over `limit` and is left unread.
///
/// Memory is taken as the bytes arrive, and not on the word of the length.
pub async fn receive(
    stream: &mut (impl AsyncRead + Unpin),
    limit: usize,
) -> io::Result<Result<Vec<u8>, u32>> {
    let len = stream.read_u32().await?;
    if len as usize > limit {
        return Ok(Err(len));
    }
    let mut frame = Vec::with_capacity((len as usize).min(16 << 10));
    match stream.take(len.into()).read_to_end(&mut frame).await? {
        read if read == len as usize => Ok(Ok(frame)),
        _ => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_has_one_encoding_and_no_bytes_panic() {
        let set = Request::Set {
            key: b"k",
            value: b"",
            flags: 1,
            expires: 2,
        };
        let evidence = Reply::Evidence {
            stage: Stage::Serving,
            store_id: [1; 32],
            report: b"report",
            certificates: vec![b"a", b""],
        };
        let quoted = Reply::VtpmEvidence {
            stage: Stage::AwaitingOwner,
            store_id: [1; 32],
            hcl_report: b"report",
            quote: Quote {
                message: b"message".into(),
                signature: b"signature".into(),
                pcrs: vec![[2; 32], [3; 32]],
            },
        };
        assert_eq!(Reply::decode(&quoted.encode()), Some(quoted.clone()));
        assert!(Request::decode(&set.encode()) == Some(set.clone()));
        assert_eq!(Reply::decode(&evidence.encode()), Some(evidence.clone()));
        for frame in [set.encode(), evidence.encode(), quoted.encode()] {
            for (at, byte) in (0..frame.len()).flat_map(|at| (0..=255).map(move |b| (at, b))) {
                let mut bent = frame.clone();
                bent[at] = byte;
                for bytes in [&bent[..], &bent[..=at]] {
                    assert!(Request::decode(bytes).is_none_or(|found| found.encode() == bytes));
                    assert!(Reply::decode(bytes).is_none_or(|found| found.encode() == bytes));
                }
            }
        }
        let too_many = join(0x82, &[&[0; 112]], &[&b""[..]; MAX_FIELDS]);
        assert_eq!(Reply::decode(&too_many), None);
    }
}
