//! What can go wrong.

use kvsev_vault_vm::Refusal;
use snp_mailbox::{HostError, Platform};

use crate::{MAX_DATA, MAX_KEYS};

pub(crate) type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Why a vault did not do what was asked.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The tag or the MAC does not fit the data, which is left as it was.
    #[error("the data is not authentic")]
    NotAuthentic,
    /// The key's [`Algorithm`](crate::Algorithm) has no such operation.
    #[error("the key is for another purpose")]
    WrongPurpose,
    /// The key belongs to another vault, or a rewind of the guest has lost it.
    #[error("this vault has no such key")]
    UnknownKey,
    /// What was to be imported is no usable key.
    #[error("cannot import the key: {0}")]
    BadKey(&'static str),
    /// The bytes are not a key that this client wrapped here.
    #[error(
        "cannot unwrap the key: it is damaged, or was wrapped with another client key, Secure \
         Processor or guest policy, by a later release, or with PAGE_SWAP_DISABLE where this vault \
         has none"
    )]
    CannotUnwrap,
    /// The key may be from an earlier release, or have been wrapped without PAGE_SWAP_DISABLE. The
    /// guest for that did not start, for this reason.
    #[error("cannot try the key under an earlier release's image or guest policy: {0}")]
    EarlierImage(String),
    /// The host's Secure Processor gets new secrets at each start, so nothing is wrapped under them.
    #[error(
        "cannot wrap the key, since it would be lost when the host restarts; run this release's \
         `kvsev host` with `--sp-key FILE`, or give a host of your own a seeded Secure Processor"
    )]
    NoLastingKeys,
    /// CBC and ECB do not pad.
    #[error("the data's length is not a multiple of 16 bytes")]
    PartialBlock,
    /// The data and the associated data are together longer than [`MAX_DATA`].
    #[error("a call's data is past the limit of {MAX_DATA} bytes")]
    TooLong,
    /// The vault holds [`MAX_KEYS`] keys. Drop one.
    #[error("the vault already holds {MAX_KEYS} keys")]
    Full,
    /// A random generator failed, here or in the guest.
    #[error("the random generator failed")]
    NoEntropy,
    /// The guest got no report or no derived key.
    #[error("the Secure Processor did not answer the vault")]
    NoSecureProcessor,
    /// A request or its reply was changed, or the guest was rewound. The request may have run.
    #[error("a message to or from the vault was tampered with")]
    Tampered,
    /// The host failed. If the guest has ended, start a new vault and unwrap the keys again.
    #[error(transparent)]
    Host(#[from] HostError),
}

impl Error {
    pub(crate) fn earlier_image(error: StartError) -> Self {
        Self::EarlierImage(match std::error::Error::source(&error) {
            Some(cause) => format!("{error}: {cause}"),
            None => error.to_string(),
        })
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Malformed => Self::Tampered,
            Refusal::NotAuthentic => Self::NotAuthentic,
            Refusal::UnknownKey => Self::UnknownKey,
            Refusal::WrongPurpose => Self::WrongPurpose,
            Refusal::BadKey => Self::BadKey("it is out of its curve's range"),
            Refusal::PartialBlock => Self::PartialBlock,
            Refusal::Full => Self::Full,
            Refusal::NoEntropy => Self::NoEntropy,
            Refusal::NoSecureProcessor => Self::NoSecureProcessor,
        }
    }
}

/// Why a vault did not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// The daemon cannot be reached, or this process cannot be a host.
    #[error("the vault has no host")]
    NoHost(#[source] Cause),
    /// The guest's report does not pass. The guest was sent nothing.
    #[error("the vault's attestation was refused")]
    Attestation(#[source] Cause),
    /// The platform is weaker than [required](crate::Builder::require).
    #[error("the vault needs {required}, but its host offers {found}: {why}")]
    #[non_exhaustive]
    TooWeak {
        /// What was asked for.
        required: Platform,
        /// What the report is worth.
        found: Platform,
        /// Why there is nothing better.
        why: String,
    },
    /// The launch or the first exchange failed.
    #[error("the vault did not start")]
    Failed(#[from] Error),
}

impl StartError {
    pub(crate) fn of(error: snp_attach::Error) -> Self {
        use snp_attach::Error::*;
        match error {
            Embedding(why) | Connect(why) => Self::NoHost(why),
            NotEmbedded | InsideGuest => Self::NoHost(error.into()),
            Attestation(why) => Self::Attestation(why),
            NoDecommissionProof => Self::Attestation(error.into()),
            TooWeak {
                required,
                found,
                why,
            } => Self::TooWeak {
                required,
                found,
                why,
            },
        }
    }
}
