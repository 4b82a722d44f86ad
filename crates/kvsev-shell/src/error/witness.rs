//! What a witness can fail with, or find.

use crate::head::Head;

/// Why an exchange with a [`Witness`](crate::Witness) gave no answer.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum WitnessError {
    /// The request had no effect, and never will: it was not sent, or the witness turned it away.
    #[error("cannot use the witness: {0}")]
    NoEffect(String),
    /// The request may have had its effect, or may have it yet.
    #[error("no answer from the witness: {0}")]
    NoAnswer(String),
    /// The reply did not echo the challenge.
    #[error("the witness's reply was to another request")]
    NotFresh,
    /// The witness has not confirmed this head within the interval.
    #[error("the witness has not confirmed this head within the interval")]
    Overdue,
}

/// The witness holds another head than the store: a copy of the store went on, or one of the two
/// was rolled back.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the store is at epoch {}, but {}", own.epoch(), self.difference())]
pub struct Superseded {
    own: Box<Head>,
    witnessed: Option<Box<Head>>,
}

impl Superseded {
    pub(crate) fn new(own: Head, witnessed: Option<Head>) -> Self {
        let (own, witnessed) = (Box::new(own), witnessed.map(Box::new));
        Self { own, witnessed }
    }

    /// The head that the store took for the latest.
    pub fn own_head(&self) -> Head {
        *self.own
    }

    /// The head that the witness holds, if any.
    pub fn witnessed_head(&self) -> Option<Head> {
        self.witnessed.as_deref().copied()
    }

    fn difference(&self) -> String {
        let Some(witnessed) = &self.witnessed else {
            return "its witness holds no head".into();
        };
        let meaning = if witnessed.store_id() != self.own.store_id() {
            " of another store"
        } else if witnessed.epoch() < self.own.epoch() {
            ": the witness was rolled back, or the store ran without it"
        } else {
            ": another copy went on, or this one was rolled back"
        };
        format!("its witness holds epoch {}{meaning}", witnessed.epoch())
    }
}
