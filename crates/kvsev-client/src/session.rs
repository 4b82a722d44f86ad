//! A connection's exchanges with its server, and the checks that need no signature.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use kvsev_receipt::{Head, MAX_SIGNED_HEAD_LEN};
use kvsev_tree::{MAX_VALUE_LEN, Proof};
use kvsev_wire::attested::{Reply, SMALL_FRAME};
use snp_verify::VerifiedReport;
use tokio::sync::{Mutex, mpsc};
use zerocopy::FromBytes;

use crate::audit::{Auditor, Entry, Standing};
use crate::error::{Alarm, Error};
use crate::item::{FLUSH_KEY, Lookup, Record};
use crate::link::{Link, unexpected_reply, unless_failed};

const ANSWER_FRAME: usize = MAX_VALUE_LEN + SMALL_FRAME;

/// An attested connection to `kvsev serve`.
///
/// Clones share it, and take turns. For requests in parallel, connect several clients.
///
/// It does not reconnect: after [`Error::Connection`], make a new one.
#[derive(Clone)]
pub struct Client(pub(crate) Arc<Session>);

pub(crate) struct Session {
    pub(crate) line: Mutex<Line>,
    pub(crate) auditor: Arc<Mutex<Auditor>>,
    pub(crate) queue: mpsc::Sender<Entry>,
    pub(crate) in_background: bool,
    /// What the server's evidence says. It cannot go back on that later.
    pub(crate) proves_misses: bool,
    pub(crate) standing: Arc<Standing>,
    pub(crate) store_id: [u8; 32],
    pub(crate) server_report: VerifiedReport,
    pub(crate) auth_vm_report: VerifiedReport,
}

pub(crate) struct Line {
    pub(crate) link: Link,
    /// The head that the auditor was given last, and need not be given again.
    pub(crate) queued: Option<Head>,
}

/// Proofs, and the head that they claim to hold under.
pub(crate) struct Answer {
    head: Head,
    proofs: Vec<Proof>,
}

impl Answer {
    pub(crate) fn value(&self, index: usize, key: &[u8]) -> Option<Option<&[u8]>> {
        self.proofs.get(index)?.verify(&self.head.root(), key).ok()
    }

    /// `None` if the proofs do not hold.
    pub(crate) fn lookup(&self, key: &[u8]) -> Option<Lookup> {
        let Some(record) = self.value(0, key)? else {
            return Some(Lookup::ProvedMiss);
        };
        let flushes = self.value(1, FLUSH_KEY)?.unwrap_or(&[0; 8]);
        let flushes = FromBytes::read_from_bytes(flushes).ok()?;
        let item = Record::decode(record)?.alive(flushes, SystemTime::now());
        Some(item.map_or(Lookup::ProvedMiss, Lookup::Found))
    }
}

impl Session {
    pub(crate) async fn exchange(
        &self,
        key: &[u8],
        request: &[u8],
    ) -> Result<Option<Answer>, Error> {
        let mut line = self.line.lock().await;
        self.standing.check()?;
        let answer = match self.in_background {
            true => self.answer_and_queue(&mut line, key, request).await,
            false => self.vouched_answer(&mut line.link, key, request).await,
        };
        self.standing.check()?;
        answer
    }

    /// One round trip: the request goes out between two requests for a signed head.
    async fn vouched_answer(
        &self,
        link: &mut Link,
        key: &[u8],
        request: &[u8],
    ) -> Result<Option<Answer>, Error> {
        let mut auditor = self.auditor.lock().await;
        let seen = self.standing.floor.load(Relaxed);
        let challenge = auditor.challenge(&[]).await?;
        let (first, last) = (challenge.without_history(), challenge.with_history());
        let limits = [SMALL_FRAME, ANSWER_FRAME, MAX_SIGNED_HEAD_LEN];
        let [before, frame, after] = link.pipeline(&[&first, request, &last], limits).await?;
        let answer = self.read(key, &unless_failed(frame)?, seen)?;
        let head = answer.as_ref().map(|answer| answer.head);
        match auditor.vouch(challenge, before, head, after).await {
            Err(cause) if cause.refuses_a_signed_head() => {
                let (epoch, cause) = (head.map_or(seen, |head| head.epoch()), Box::new(cause));
                Err(self
                    .standing
                    .fail(Alarm::Unverified { epoch, cause }.into()))
            }
            Err(alarm @ Error::Alarm(_)) => Err(self.standing.fail(alarm)),
            outcome => outcome.map(|()| answer),
        }
    }

    async fn answer_and_queue(
        &self,
        line: &mut Line,
        key: &[u8],
        request: &[u8],
    ) -> Result<Option<Answer>, Error> {
        let seen = self.standing.floor.load(Relaxed);
        let answer = self.read(key, &line.link.call(request, ANSWER_FRAME).await?, seen)?;
        if let Some(Answer { head, .. }) = answer
            && line.queued != Some(head)
        {
            self.hand_to_auditor(Entry::Answered(head)).await?;
            line.queued = Some(head);
        }
        Ok(answer)
    }

    /// `seen` is the highest epoch that was known when the request went out.
    fn read(&self, key: &[u8], frame: &[u8], seen: u64) -> Result<Option<Answer>, Error> {
        let (head, proofs) = match Reply::decode(frame) {
            Some(Reply::Proved { head, proofs }) => (head, proofs),
            Some(Reply::UnprovedMiss) => return Ok(None),
            _ => return Err(unexpected_reply()),
        };
        let found = head.epoch();
        if found < seen {
            return Err((self.standing).fail(Alarm::StaleAnswer { seen, found }.into()));
        }
        self.standing.floor.fetch_max(found, Relaxed);
        let proofs: Result<_, _> = proofs.into_iter().map(Proof::decode).collect();
        let proofs = proofs.map_err(|_| self.wrong_answer(key))?;
        Ok(Some(Answer { head, proofs }))
    }

    pub(crate) async fn hand_to_auditor(&self, entry: Entry) -> Result<(), Error> {
        let sent = self.queue.send(entry).await;
        sent.map_err(|_| self.standing.check().err().unwrap_or_else(stopped))
    }

    pub(crate) fn wrong_answer(&self, key: &[u8]) -> Error {
        let key = key.to_vec();
        self.standing.fail(Alarm::WrongAnswer { key }.into())
    }
}

pub(crate) fn stopped() -> Error {
    io::Error::other("verification has stopped").into()
}
