//! Has the Auth VM vouch for the heads under which answers are given, at once or after the fact.
//!
//! It has a connection of its own for the background. A signed head needs no attested channel: it
//! carries its own evidence.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use kvsev_receipt::{
    Checker, Head, MAX_EARLIER_HEADS, MAX_SIGNED_HEAD_LEN, Refusal, SignedHead, VerifiedHead,
};
use kvsev_wire::attested::{Reply, Request};
use snp_verify::VerifiedReport;
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::time::{sleep, timeout};

use crate::error::{Alarm, Error};
use crate::link::{Link, unexpected_reply, unless_failed};
use crate::memory::Memory;

/// Requests wait while the answers of this many epochs are queued for a signature.
pub(crate) const MOST_QUEUED: usize = 4096;

/// Lets answers gather, so that a busy client does not keep the Auth VM signing.
const GATHER: Duration = Duration::from_millis(20);

/// An idle client looks in this often, which keeps it within the store's window of heads at up to
/// 16,000 renewals a second.
const IDLE: Duration = Duration::from_secs(2);

pub(crate) type Callback = Arc<dyn Fn(&Alarm) + Send + Sync>;

pub(crate) enum Entry {
    Answered(Head),
    /// Gets a head that vouches for all earlier entries, or is dropped after a failure.
    Waiting(oneshot::Sender<Head>),
}

/// What a client and its auditor both know.
pub(crate) struct Standing {
    /// The highest epoch that has been seen. No later request may be answered from an earlier one.
    pub(crate) floor: AtomicU64,
    failure: OnceLock<Error>,
    on_alarm: Option<Callback>,
}

impl Standing {
    pub(crate) fn new(on_alarm: Option<Callback>) -> Self {
        Self {
            floor: AtomicU64::new(0),
            failure: OnceLock::new(),
            on_alarm,
        }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// Stops the client for good.
    pub(crate) fn fail(&self, error: Error) -> Error {
        let _an_earlier_failure_stays = self.failure.set(error.clone());
        if let (Error::Alarm(alarm), Some(callback)) = (&error, &self.on_alarm) {
            callback(alarm);
        }
        error
    }
}

pub(crate) struct Auditor {
    pub(crate) link: Link,
    pub(crate) checker: Checker,
    pub(crate) memory: Memory,
    pub(crate) standing: Arc<Standing>,
    /// The last signed head. The files may be deleted, but this process does not forget.
    pub(crate) last: Option<Head>,
    /// Holds for the first signed head alone.
    pub(crate) accept_gap: bool,
}

/// What one signature is asked for.
pub(crate) struct Challenge {
    nonce: [u8; 32],
    since: u64,
    remembered: Option<Head>,
}

impl Challenge {
    /// Asks for the head alone, which a server is never too busy for.
    pub(crate) fn without_history(&self) -> Vec<u8> {
        let (nonce, since) = (self.nonce, u64::MAX);
        Request::SignedHead { nonce, since }.encode()
    }

    pub(crate) fn with_history(&self) -> Vec<u8> {
        let (nonce, since) = (self.nonce, self.since);
        Request::SignedHead { nonce, since }.encode()
    }
}

struct Round {
    head: Head,
    report: VerifiedReport,
    /// Another client has remembered a head meanwhile, which may lie on another branch.
    overtaken: bool,
}

impl Auditor {
    /// Runs until the client is dropped and its answers are verified, or until a failure.
    pub(crate) async fn run(auditor: Arc<Mutex<Self>>, mut queue: mpsc::Receiver<Entry>) {
        let standing = Arc::clone(&auditor.lock().await.standing);
        loop {
            let mut entries = Vec::new();
            if timeout(IDLE, queue.recv_many(&mut entries, MOST_QUEUED)).await == Ok(0) {
                return;
            }
            let (mut answered, mut waiting) = (Vec::new(), Vec::new());
            for entry in entries {
                match entry {
                    Entry::Answered(head) => answered.push(head),
                    Entry::Waiting(caller) => waiting.push(caller),
                }
            }
            let outcome = auditor.lock().await.audit(&answered).await;
            match outcome {
                Ok(_) if waiting.is_empty() => sleep(GATHER).await,
                Ok((head, _)) => waiting.into_iter().for_each(|caller| _ = caller.send(head)),
                Err(alarm @ Error::Alarm(_)) => return drop(standing.fail(alarm)),
                Err(cause) => {
                    // Closing first leaves no moment in which an answer could slip in unreported.
                    queue.close();
                    while let Some(entry) = queue.recv().await {
                        match entry {
                            Entry::Answered(head) => answered.push(head),
                            Entry::Waiting(caller) => waiting.push(caller),
                        }
                    }
                    standing.fail(with_unverified(cause, &answered));
                    return;
                }
            }
        }
    }

    /// Gets a fresh signed head that vouches for `answered`, and continues all that is remembered.
    pub(crate) async fn audit(
        &mut self,
        answered: &[Head],
    ) -> Result<(Head, VerifiedReport), Error> {
        let round = self.round(answered).await?;
        self.settle(round).await
    }

    /// Checks an answer that came between the replies to both of `challenge`'s requests.
    ///
    /// The head that was signed `before` it was current after the request began, so the answer must be
    /// no older. The one signed `after` it vouches for it. An unproved miss has no head, but the
    /// signed ones must still continue what is remembered.
    pub(crate) async fn vouch(
        &mut self,
        challenge: Challenge,
        before: Vec<u8>,
        answer: Option<Head>,
        mut after: Vec<u8>,
    ) -> Result<(), Error> {
        if Reply::decode(&after) == Some(Reply::Busy) {
            after = self.ask(&challenge).await?;
        }
        let (after, mut answered) = (signed_head(after)?, Vec::from_iter(answer));
        // If the answer's own head is the one signed, that shows both.
        if Some(after.unverified_head()) != answer {
            let before = self.check(&signed_head(before)?, &challenge)?.head();
            let (seen, found) = (before.epoch(), answer.unwrap_or(before).epoch());
            if found < seen {
                return Err(Alarm::StaleAnswer { seen, found }.into());
            }
            answered.push(before);
        }
        let round = self.judge(&challenge, &after, &answered).await?;
        self.settle(round).await.map(drop)
    }

    pub(crate) async fn challenge(&mut self, answered: &[Head]) -> Result<Challenge, Error> {
        // Read before the nonce is drawn, so that an honest store cannot be behind it.
        let remembered = self.memory.with(Memory::head).await?;
        let known = self.last.iter().chain(&remembered).chain(answered);
        let since = known.map(Head::epoch).min().unwrap_or(u64::MAX);
        let mut nonce = [0; 32];
        getrandom::fill(&mut nonce).map_err(|error| io::Error::other(error.to_string()))?;
        Ok(Challenge {
            nonce,
            since,
            remembered,
        })
    }

    async fn settle(&mut self, mut round: Round) -> Result<(Head, VerifiedReport), Error> {
        if round.overtaken {
            // This one has both that head and ours behind it, or shows the fork.
            round = self.round(&[]).await?;
        }
        Ok((round.head, round.report))
    }

    async fn round(&mut self, answered: &[Head]) -> Result<Round, Error> {
        let challenge = self.challenge(answered).await?;
        let signed = signed_head(self.ask(&challenge).await?)?;
        self.judge(&challenge, &signed, answered).await
    }

    async fn ask(&mut self, challenge: &Challenge) -> Result<Vec<u8>, Error> {
        let request = challenge.with_history();
        self.link.call(&request, MAX_SIGNED_HEAD_LEN).await
    }

    fn check<'a>(
        &self,
        signed: &'a SignedHead,
        challenge: &Challenge,
    ) -> Result<VerifiedHead<'a>, Error> {
        let verified = (self.checker).check_head(signed, &challenge.nonce, SystemTime::now());
        verified.map_err(Error::UntrustedStore)
    }

    async fn judge(
        &mut self,
        challenge: &Challenge,
        signed: &SignedHead,
        answered: &[Head],
    ) -> Result<Round, Error> {
        let (verified, mut remembered) = (self.check(signed, challenge)?, challenge.remembered);
        let head = verified.head();

        (self.last.iter().chain(&remembered))
            .try_for_each(|seen| self.check_continues(&verified, seen))?;
        for answer in answered {
            let epoch = answer.epoch();
            let unsigned = |reason| Alarm::UnsignedAnswer { epoch, reason };
            verified.check_continues(answer).map_err(unsigned)?;
        }
        while remembered != Some(head) && remembered.is_none_or(|r| r.epoch() <= head.epoch()) {
            let advance = move |memory: &Memory| memory.advance(remembered, head);
            let current = self.memory.with(advance).await?.unwrap_or(head);
            match verified.check_continues(&current) {
                // The request could not name that head. The next one will.
                Err(Refusal::TooFarAhead { .. }) => break,
                Err(Refusal::Rollback { .. }) => {}
                _ => self.check_continues(&verified, &current)?,
            }
            remembered = Some(current);
        }

        self.standing.floor.fetch_max(head.epoch(), Relaxed);
        (self.last, self.accept_gap) = (Some(head), false);
        Ok(Round {
            head,
            report: verified.report().clone(),
            overtaken: remembered != Some(head),
        })
    }

    fn check_continues(&self, verified: &VerifiedHead<'_>, seen: &Head) -> Result<(), Alarm> {
        match verified.check_continues(seen) {
            // A store that still has the heads between is withholding them.
            Err(Refusal::TooFarAhead { seen, found })
                if self.accept_gap && found - seen > MAX_EARLIER_HEADS as u64 =>
            {
                Ok(())
            }
            outcome => outcome.map_err(|reason| Alarm::Discontinuity {
                reason,
                file: self.memory.head_file(),
            }),
        }
    }
}

fn signed_head(frame: Vec<u8>) -> Result<SignedHead, Error> {
    match Reply::decode(&unless_failed(frame)?) {
        Some(Reply::SignedHead(bytes)) => SignedHead::decode(bytes).map_err(|_| unexpected_reply()),
        _ => Err(unexpected_reply()),
    }
}

/// A server that has lied need only hang up, so answers that stay unverified are an alarm too.
fn with_unverified(cause: Error, answered: &[Head]) -> Error {
    let Some(epoch) = answered.first().map(Head::epoch) else {
        return cause;
    };
    let cause = Box::new(cause);
    Alarm::Unverified { epoch, cause }.into()
}
