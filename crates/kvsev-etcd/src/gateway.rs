//! Carries one request to whichever member answers, within a deadline.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use kvsev::WitnessError::{self, NoAnswer, NoEffect};
use parking_lot::Mutex;
use serde::Deserialize;
use ureq::{Agent, SendBody};
use zeroize::Zeroizing;

const LONGEST_REPLY: u64 = 64 << 10;
const LONGEST_QUOTE: usize = 200;
const TRIES_PER_DEADLINE: u32 = 4;
/// Between rounds of all members, as while they elect a leader.
const PAUSE: Duration = Duration::from_millis(50);

pub(crate) const MAKE_ROOM: &str = "compact its history with `etcdctl compact REVISION`, then run \
    `etcdctl defrag --cluster` and `etcdctl alarm disarm`; to keep it small, start etcd with \
    `--auto-compaction-mode revision --auto-compaction-retention 10000`";
const TURN_ON_GATEWAY: &str = "etcd's JSON gateway is off, as it is in 3.4 with --config-file: put \
    `enable-grpc-gateway: true` in that file, or pass --enable-grpc-gateway";

pub(crate) struct Gateway {
    pub(crate) agent: Agent,
    pub(crate) members: Vec<String>,
    /// The member that answered last, or else the next to try.
    pub(crate) preferred: AtomicUsize,
    /// The body of a request for a token.
    pub(crate) login: Option<Zeroizing<String>>,
    pub(crate) token: Mutex<Option<Zeroizing<String>>>,
    pub(crate) deadline: Duration,
    pub(crate) reuses_connections: bool,
}

/// One try that failed.
struct Failure {
    kind: Kind,
    why: String,
    mend: Option<&'static str>,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    NotSent,
    /// The login got no answer, so the transaction was not sent.
    NoLogin,
    TurnedAway,
    /// Even a full database applies the write that fills it.
    Full,
    Unknown,
}

#[derive(Deserialize)]
struct Token {
    token: String,
}

#[derive(Deserialize)]
struct Complaint {
    message: String,
}

impl Gateway {
    /// `body` must be safe to repeat.
    pub(crate) fn call(&self, method: &str, body: &str) -> Result<Vec<u8>, WitnessError> {
        let end = Instant::now() + self.deadline;
        let (mut reasons, mut mend, mut may_have_acted) = (Vec::new(), None, false);
        loop {
            let mut worth_repeating = false;
            let first = self.preferred.load(Relaxed);
            for index in (first..self.members.len()).chain(0..first) {
                let member = &self.members[index];
                let until = end.min(Instant::now() + self.deadline / TRIES_PER_DEADLINE);
                let failure = match self.try_member(member, (method, body), until) {
                    Ok(reply) => return Ok(reply),
                    Err(failure) => failure,
                };
                self.preferred
                    .store((index + 1) % self.members.len(), Relaxed);
                worth_repeating |= matches!(failure.kind, Kind::Unknown | Kind::NoLogin);
                may_have_acted |= matches!(failure.kind, Kind::Unknown | Kind::Full);
                mend = mend.or(failure.mend);
                // The first reasons stay, since the deadline cuts the last try short.
                let reason = format!("{member}: {}", failure.why);
                if reasons.len() < 2 * self.members.len() && !reasons.contains(&reason) {
                    reasons.push(reason);
                }
                if Instant::now() >= end {
                    break;
                }
            }
            if !worth_repeating || Instant::now() + PAUSE >= end {
                let error = if may_have_acted { NoAnswer } else { NoEffect };
                reasons.extend(mend.map(String::from));
                return Err(error(reasons.join("; ")));
            }
            thread::sleep(PAUSE);
        }
    }

    fn try_member(
        &self,
        member: &str,
        (method, body): (&str, &str),
        until: Instant,
    ) -> Result<Vec<u8>, Failure> {
        let url = format!("{member}/v3/{method}");
        let Some(login) = &self.login else {
            return self.post(&url, None, body, until);
        };
        let post_with = |token: &Zeroizing<String>| {
            // A dead token gets 401, or with JWT 400 or 500. Some releases hang up instead, and
            // one from before a cluster was rebuilt gets no answer at all. So any failure may be its.
            self.post(&url, Some(token), body, until)
                .inspect_err(|failure| {
                    if !matches!(failure.kind, Kind::NotSent | Kind::Full) {
                        self.token.lock().take_if(|kept| kept == token);
                    }
                })
        };
        let known = self.token.lock().clone();
        match known.as_ref().map(post_with) {
            Some(Err(failure)) if failure.kind == Kind::TurnedAway => {}
            Some(outcome) => return outcome,
            None => {}
        }
        let token = self.authenticate(member, login, until)?;
        *self.token.lock() = Some(token.clone());
        post_with(&token)
    }

    fn authenticate(
        &self,
        member: &str,
        login: &str,
        until: Instant,
    ) -> Result<Zeroizing<String>, Failure> {
        let url = format!("{member}/v3/auth/authenticate");
        let reply = self.post(&url, None, login, until).map_err(|failure| {
            let kind = match failure.kind {
                Kind::Unknown => Kind::NoLogin,
                _ => Kind::NotSent,
            };
            Failure { kind, ..failure }
        });
        let token = serde_json::from_slice(&Zeroizing::new(reply?));
        let Token { token } = token.map_err(|_| Failure {
            kind: Kind::NotSent,
            why: "it sent no token".into(),
            mend: None,
        })?;
        Ok(token.into())
    }

    fn post(
        &self,
        url: &str,
        token: Option<&str>,
        body: &str,
        until: Instant,
    ) -> Result<Vec<u8>, Failure> {
        let left = until.saturating_duration_since(Instant::now());
        let config = self.agent.post(url).config();
        let mut request = (config.timeout_global(Some(left)).build())
            .header("content-length", body.len())
            // A member that is cut off then says so at once.
            .header("grpc-metadata-hasleader", "true");
        if let Some(token) = token {
            request = request.header("authorization", token);
        }
        if !self.reuses_connections {
            request = request.header("connection", "close");
        }
        let mut unsent = body.as_bytes();
        let reply = request
            .send(SendBody::from_reader(&mut unsent))
            .and_then(|mut reply| {
                let body = reply
                    .body_mut()
                    .with_config()
                    .limit(LONGEST_REPLY)
                    .read_to_vec()?;
                Ok((reply.status().as_u16(), body))
            });
        match reply {
            Ok((200, reply)) => Ok(reply),
            Ok((status, reply)) => Err(refusal(status, &reply)),
            Err(error) => Err(Failure {
                kind: match unsent.is_empty() && !refuses_our_certificate(&error) {
                    true => Kind::Unknown,
                    false => Kind::NotSent,
                },
                why: error.to_string(),
                mend: None,
            }),
        }
    }
}

/// In TLS 1.3 a client has sent its request before it hears of this.
fn refuses_our_certificate(error: &ureq::Error) -> bool {
    use rustls::AlertDescription::{BadCertificate, CertificateRequired, UnknownCA};
    let ureq::Error::Io(error) = error else {
        return false;
    };
    matches!(
        error.get_ref().and_then(|error| error.downcast_ref()),
        Some(rustls::Error::AlertReceived(
            BadCertificate | CertificateRequired | UnknownCA
        ))
    )
}

fn refusal(status: u16, reply: &[u8]) -> Failure {
    let message = match serde_json::from_slice(reply) {
        Ok(Complaint { message }) => message,
        Err(_) => String::from_utf8_lossy(reply).into(),
    };
    let quote: String = message.trim().chars().take(LONGEST_QUOTE).collect();
    let (kind, mend) = match status {
        // The gateway's own errors are JSON. This is from the web server under it.
        404 if quote == "404 page not found" => (Kind::TurnedAway, Some(TURN_ON_GATEWAY)),
        400 | 401 | 403 | 404 | 421 => (Kind::TurnedAway, None),
        _ if quote.ends_with("database space exceeded") => (Kind::Full, Some(MAKE_ROOM)),
        // Any other error may follow the effect.
        _ => (Kind::Unknown, None),
    };
    let why = format!("{} (HTTP {status})", quote.escape_debug());
    Failure { kind, why, mend }
}
