//! The first message in each direction. Both begin alike in every version.

use alloc::vec::Vec;
use core::fmt;

use sha2::{Digest, Sha256};

use super::{Refusal, VERSION, WireError, codec::Reader};

const MAGIC: [u8; 8] = *b"SNP-HOST";

/// A client's secret name. Whoever knows it owns the client's guests.
#[derive(Clone, PartialEq, Eq)]
pub struct Token(pub [u8; 32]);

impl Token {
    /// What a daemon files the client under, so that a look-up's timing tells nothing of the token.
    pub fn digest(&self) -> [u8; 32] {
        Sha256::digest(self.0).into()
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}

/// Tells apart the processes that use a lasting client's token in turn. Each draws one at random.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Holder(pub [u8; 16]);

/// Attaches a connection to whatever the daemon holds under a token, which may be nothing yet.
#[derive(Clone, Debug)]
pub struct Hello {
    /// Who is calling.
    pub token: Token,
    /// Set by a lasting client, whose guests are not reaped.
    pub lasting: Option<Holder>,
}

impl Hello {
    /// The message's bytes.
    pub fn encode(&self) -> Vec<u8> {
        let mut out = preamble();
        out.extend(self.token.0);
        out.push(self.lasting.is_some().into());
        out.extend(self.lasting.iter().flat_map(|holder| holder.0));
        out
    }

    /// Parses a whole message.
    pub fn decode(message: &[u8]) -> Result<Self, WireError> {
        Reader::whole(message, |reader| {
            check_preamble(reader)?;
            let token = Token(reader.array()?);
            let lasting = match reader.flag()? {
                true => Some(Holder(reader.array()?)),
                false => None,
            };
            Ok(Self { token, lasting })
        })
    }
}

/// The daemon's answer to a [`Hello`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Welcome {
    /// Requests may follow.
    Accepted,
    /// The daemon closes the connection.
    Refused(Refusal),
}

impl Welcome {
    /// The message's bytes.
    pub fn encode(&self) -> Vec<u8> {
        let mut out = preamble();
        match self {
            Self::Accepted => out.push(0),
            Self::Refused(refusal) => {
                out.push(1);
                refusal.put(&mut out);
            }
        }
        out
    }

    /// Parses a whole message.
    pub fn decode(message: &[u8]) -> Result<Self, WireError> {
        Reader::whole(message, |reader| {
            check_preamble(reader)?;
            match reader.u8()? {
                0 => Ok(Self::Accepted),
                1 => Refusal::read(reader).map(Self::Refused),
                _ => Err(WireError::Malformed),
            }
        })
    }
}

fn preamble() -> Vec<u8> {
    [&MAGIC[..], &VERSION.to_le_bytes()].concat()
}

fn check_preamble(reader: &mut Reader<'_>) -> Result<(), WireError> {
    if reader.array()? != MAGIC {
        return Err(WireError::Malformed);
    }
    match u16::from_le_bytes(reader.array()?) {
        VERSION => Ok(()),
        other => Err(WireError::Version(other)),
    }
}
