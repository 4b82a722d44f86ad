//! Why a request did not simply succeed, and what its client is told.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use kvsev::{Error, Remedy};

pub(crate) enum Problem {
    NoAccount,
    AccountExists,
    BalanceOutOfRange,
    NoToken,
    Store(Error),
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        Self::Store(error)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let answer = match self {
            Self::NoAccount => (StatusCode::NOT_FOUND, "no such account"),
            Self::AccountExists => (StatusCode::CONFLICT, "the account exists"),
            Self::BalanceOutOfRange => (StatusCode::CONFLICT, "too little money, or too much"),
            Self::NoToken => (StatusCode::NOT_FOUND, "the token is spent or unknown"),
            Self::Store(error) => explain(&error),
        };
        answer.into_response()
    }
}

fn explain(error: &Error) -> (StatusCode, &'static str) {
    match (error.remedy(), error) {
        // A bank that is closing may soon be back.
        (Remedy::Retry, _) | (_, Error::Closed) => (
            StatusCode::SERVICE_UNAVAILABLE,
            "nothing changed; try again",
        ),
        // Not a failure: a client that sent it again might pay twice.
        (Remedy::Resolve(_), _) => (
            StatusCode::ACCEPTED,
            "this may or may not take effect; check the balance before you repeat it",
        ),
        (Remedy::GiveUp, Error::BadInput(_)) => (StatusCode::BAD_REQUEST, "a name is too long"),
        // The alarm tells the operator what is wrong.
        (Remedy::Alarm | Remedy::GiveUp, _) => (
            StatusCode::INTERNAL_SERVER_ERROR,
            "the bank cannot vouch for its records",
        ),
    }
}
