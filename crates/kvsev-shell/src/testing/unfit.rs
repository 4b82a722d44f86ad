//! Why a fault was not caused.

use crate::error::Error;

/// The fault does not fit this store, or this kit. Nothing was harmed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Unfit {
    /// It takes [`Kit::with_witness`](super::Kit::with_witness), and a store that has started.
    #[error("this fault needs a witness that holds a store's head")]
    NoWitness,
    /// With a witness, an interrupted write is always applied.
    #[error("with a witness, an interrupted write is always applied")]
    HasWitness,
    /// The store is not from this kit's builder, or was given another owner key.
    #[error("the store is not this kit's")]
    OtherStore,
    /// The key is absent, or it and its value are both empty.
    #[error("the store holds no bytes for this key")]
    NothingStored,
    /// The store holds what it held when its memory was copied.
    #[error("the store has not changed since its memory was copied")]
    Unchanged,
    /// The store has rewritten the harmed bytes, as a repair does.
    #[error("the harm is no longer there to undo")]
    Overwritten,
    /// The store is failing already.
    #[error(transparent)]
    Store(#[from] Error),
}
