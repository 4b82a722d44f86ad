//! Requests, and the checks that need no signature.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;
use std::{fmt, io};

use kvsev_receipt::{Head, MAX_SIGNED_HEAD_LEN};
use kvsev_tree::{MAX_VALUE_LEN, Proof};
use kvsev_wire::attested::{MAX_KEY_LEN, Reply, Request, SMALL_FRAME};
use snp_verify::{Policy, VerifiedReport};
use tokio::sync::{Mutex, mpsc, oneshot};
use zerocopy::FromBytes;

use crate::audit::{Auditor, Entry, Standing};
use crate::builder::Builder;
use crate::error::{Alarm, Error};
use crate::item::{FLUSH_KEY, Item, Lookup, Record};
use crate::link::{Link, unexpected_reply, unless_failed};

const ANSWER_FRAME: usize = MAX_VALUE_LEN + SMALL_FRAME;

/// An attested connection to `kvsev serve`.
///
/// Clones share it, and take turns. For requests in parallel, connect several clients.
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
struct Answer {
    head: Head,
    proofs: Vec<Proof>,
}

impl Answer {
    fn value(&self, index: usize, key: &[u8]) -> Option<Option<&[u8]>> {
        self.proofs.get(index)?.verify(&self.head.root(), key).ok()
    }

    /// `None` if the proofs do not hold.
    fn lookup(&self, key: &[u8]) -> Option<Lookup> {
        let Some(record) = self.value(0, key)? else {
            return Some(Lookup::ProvedMiss);
        };
        let flushes = self.value(1, FLUSH_KEY)?.unwrap_or(&[0; 8]);
        let flushes = FromBytes::read_from_bytes(flushes).ok()?;
        let item = Record::decode(record)?.alive(flushes, SystemTime::now());
        Some(item.map_or(Lookup::ProvedMiss, Lookup::Found))
    }
}

impl Client {
    /// Starts from what the server's own report must show, which includes its measurement.
    ///
    /// A server on Azure is refused unless the policy also names [PCRs](Policy::pcr).
    pub fn builder(server_policy: Policy) -> Builder {
        Builder::new(server_policy)
    }

    /// The value that `key` held at some moment during this call, as the Auth VM vouches.
    ///
    /// `None` is a miss, which a server under `-X` does not prove. [`lookup`](Self::lookup) tells which.
    pub async fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Vec<u8>>, Error> {
        Ok(self.get_item(key).await?.map(|item| item.value))
    }

    /// [`get`](Self::get), with the flags and the expiry. Expiry is judged by this machine's clock.
    pub async fn get_item(&self, key: impl AsRef<[u8]>) -> Result<Option<Item>, Error> {
        Ok(match self.lookup(key).await? {
            Lookup::Found(item) => Some(item),
            Lookup::ProvedMiss | Lookup::UnprovedMiss => None,
        })
    }

    /// [`get_item`](Self::get_item), which also says whether a miss is proved.
    pub async fn lookup(&self, key: impl AsRef<[u8]>) -> Result<Lookup, Error> {
        let key = checked(key.as_ref())?;
        let found = match self.ask(key, Request::Get { key }.encode()).await? {
            Some(answer) => answer.lookup(key),
            None => (!self.0.proves_misses).then_some(Lookup::UnprovedMiss),
        };
        found.ok_or_else(|| self.0.wrong_answer(key))
    }

    /// Sets `key` to `value`, and returns once the Auth VM has vouched for that.
    pub async fn set(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<(), Error> {
        self.set_item(key, &Item::new(value.as_ref())).await
    }

    /// [`set`](Self::set), with flags and an expiry. Dropping the future does not cancel the write.
    pub async fn set_item(&self, key: impl AsRef<[u8]>, item: &Item) -> Result<(), Error> {
        let key = checked(key.as_ref())?;
        if item.value.len() > MAX_VALUE_LEN {
            return Err(Error::BadInput("a value has at most 1 GiB".into()));
        }
        let request = Request::Set {
            key,
            value: &item.value,
            flags: item.flags,
            expires: item.expiry(),
        };
        let answer = self.ask(key, request.encode()).await?;
        let record = answer.as_ref().and_then(|answer| answer.value(0, key)?);
        match record.and_then(Record::decode) {
            Some(record) if record.holds(item) => Ok(()),
            _ => Err(self.0.wrong_answer(key)),
        }
    }

    /// Waits until the Auth VM has vouched for every answer so far, and returns its signed head.
    ///
    /// A client that [checks in the background](Builder::danger_check_in_background) must call this
    /// before the program ends: what is unverified by then is never verified.
    pub async fn verified(&self) -> Result<Head, Error> {
        let (caller, head) = oneshot::channel();
        self.0.hand_to_auditor(Entry::Waiting(caller)).await?;
        let head = head.await;
        self.0.standing.check()?;
        head.map_err(|_| stopped())
    }

    /// The id of the server's store.
    pub fn store_id(&self) -> [u8; 32] {
        self.0.store_id
    }

    /// The server's report. It says whether any hardware vouches for the server.
    pub fn server_report(&self) -> &VerifiedReport {
        &self.0.server_report
    }

    /// The report of the store's Auth VM, at the time of connecting.
    pub fn auth_vm_report(&self) -> &VerifiedReport {
        &self.0.auth_vm_report
    }

    /// The exchange is a task of its own, so that a dropped future leaves the connection whole.
    ///
    /// `None` is the server's word for a miss.
    async fn ask(&self, key: &[u8], request: Vec<u8>) -> Result<Option<Answer>, Error> {
        let (session, key) = (Arc::clone(&self.0), key.to_vec());
        let exchange = tokio::spawn(async move { session.exchange(&key, &request).await });
        exchange.await.map_err(|_| stopped())?
    }
}

impl Session {
    async fn exchange(&self, key: &[u8], request: &[u8]) -> Result<Option<Answer>, Error> {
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

    async fn hand_to_auditor(&self, entry: Entry) -> Result<(), Error> {
        let sent = self.queue.send(entry).await;
        sent.map_err(|_| self.standing.check().err().unwrap_or_else(stopped))
    }

    fn wrong_answer(&self, key: &[u8]) -> Error {
        let key = key.to_vec();
        self.standing.fail(Alarm::WrongAnswer { key }.into())
    }
}

fn checked(key: &[u8]) -> Result<&[u8], Error> {
    match key.len() {
        1..=MAX_KEY_LEN => Ok(key),
        len => Err(Error::BadInput(format!(
            "a key has 1 to {MAX_KEY_LEN} bytes, and this one has {len}"
        ))),
    }
}

fn stopped() -> Error {
    io::Error::other("verification has stopped").into()
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("store_id", &hex::encode(self.0.store_id))
            .finish_non_exhaustive()
    }
}
