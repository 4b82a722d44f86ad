//! The one way in for reads, from threads and futures alike.
//!
//! A reader gets a confirmed root, from the running lease or else from the next question to the Auth
//! VM. Then it looks for itself, so neither its keys nor its values pass through another thread.
//!
//! Without a lease, it draws a challenge and joins those who wait. Whoever finds the line free asks the Auth VM
//! and any witness once for all, and each reader checks that its echo was made from its own challenge. One
//! thread of the store's asks for futures and for readers that have gone to sleep, and renews a lease that a
//! read finds near its end.

mod hold;
mod line;
mod lock;
mod signer;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use auth_protocol::Challenge;
use crossbeam_utils::sync::ShardedLock;
use event_listener::Event;
use kvsev_core::lease::{Leases, Ticks};
use kvsev_core::read::{Confirmed, Echo, Keys};
use parking_lot::Mutex;
use snp_mailbox::Guest;

pub(crate) use self::hold::Hold;
pub(crate) use self::line::Wire;
use crate::auth_vms::Founder;
use crate::bell::Bell;
use crate::clock::Clock;
use crate::entropy;
use crate::error::{Error, Finding};
use crate::head::Head;
use crate::latch::Latch;
use crate::scatter::Scattered;
use crate::version::Version;
use crate::witness::Watch;

/// How often a thread gives way to others before it sleeps. Waking it would cost more than that.
const TURNS: usize = 16;
/// An executor polls its futures one by one. They are asked for after a lull, or once they are many.
const LULL: Duration = Duration::from_micros(10);
const WORTH_ASKING: usize = 64;
/// A shorter lease is over before another thread could renew it.
const WORTH_RENEWING: Ticks = 3_000_000;

/// Locks are taken in the order: the witness's turn, the wire, the version.
pub(crate) struct Reader {
    /// Each thread's shard has a cache line of its own.
    version: ShardedLock<Version>,
    /// Tells futures that a writer has let go of the version.
    freed: Event,
    wire: Mutex<Wire>,
    gathering: Mutex<Group>,
    orders: Mutex<Vec<signer::Order>>,
    is_renewing: AtomicBool,
    /// Whether the last question had company.
    is_crowded: AtomicBool,
    /// Whether a question is only an exit of a guest in this process, and brings a lease.
    is_brief: bool,
    /// Wakes the thread that [serves](Self::serve) those who do not ask for themselves.
    bell: Bell,
    questions: AtomicU64,
    pub(crate) clock: Clock,
    pub(crate) witness: Option<Arc<Watch>>,
}

/// One reader's challenge and its echo. It serves the read for which it was drawn, and no later one.
#[expect(missing_debug_implementations)]
pub struct Heard(Challenge, Echo);

type Echoes = Latch<Result<Vec<Echo>, Error>>;

/// The readers that share the next question.
#[derive(Default)]
struct Group {
    challenges: Vec<Challenge>,
    echoes: Arc<Echoes>,
}

fn echo_at(echoes: &Result<Vec<Echo>, Error>, seat: usize) -> Result<Echo, Error> {
    let echo = echoes.as_ref().map_err(Error::clone)?.get(seat).copied();
    Ok(echo.ok_or(Finding::WaitingRequest)?)
}

impl Reader {
    pub(crate) fn new(version: Version, guest: Box<dyn Guest>, founder: &Founder) -> Self {
        Self {
            version: ShardedLock::new(version),
            freed: Event::new(),
            wire: Mutex::new(Ok(guest)),
            gathering: Mutex::default(),
            orders: Mutex::default(),
            is_renewing: false.into(),
            is_crowded: false.into(),
            is_brief: founder.attached.is_embedded()
                && founder.witness.is_none()
                && founder.leases != Leases::Off,
            bell: Bell::default(),
            questions: 0.into(),
            clock: founder.clock.clone(),
            witness: founder.witness.clone(),
        }
    }

    pub(crate) fn questions(&self) -> u64 {
        self.questions.load(Relaxed)
    }

    /// Calls `look` with a version that has every write that was acknowledged before this call.
    #[inline]
    pub(crate) fn read<T, E: Into<Error>>(
        &self,
        look: impl FnOnce(&Version, Confirmed) -> Result<T, E>,
    ) -> Result<T, Error> {
        self.read_after(None, look)
    }

    /// The same under no lease, for a caller that goes on to drop or to write over later records.
    /// While a write is in doubt, a lease may still give the version before it.
    pub(crate) fn read_afresh<T>(
        &self,
        look: impl FnOnce(&Version, Confirmed) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.read_after(Some(self.ask()?), look)
    }

    #[inline]
    fn read_after<T, E: Into<Error>>(
        &self,
        mut heard: Option<Heard>,
        look: impl FnOnce(&Version, Confirmed) -> Result<T, E>,
    ) -> Result<T, Error> {
        loop {
            let version = self.version();
            if let Some(confirmed) = self.confirm(&version, heard)? {
                return look(&version, confirmed).map_err(E::into);
            }
            drop(version);
            heard = Some(self.ask()?);
        }
    }

    /// A [`read`](Self::read) of `keys` that does not block. Under a lease it is ready at once.
    pub(crate) async fn read_async<T, K: AsRef<[Vec<u8>]> + Clone>(
        &self,
        keys: &Keys<K>,
        look: impl FnOnce(&Version, Confirmed, &K) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let (mut heard, mut look) = (None, Some(look));
        loop {
            let look =
                |version: &_, under| Some(look.take()?(version, under, keys.checked().ok()?));
            if let Some(found) = self.try_read(heard, look)? {
                return found.ok_or(Finding::WaitingRequest)?;
            }
            let sent = entropy::fresh().map(|it| Scattered::new((it, keys.challenge(&it))))?;
            let echo = self.echo_of(sent.1, false).await?;
            // The echo goes unread if it must ask again, so the keys are held against it now.
            let challenge = Some(keys.challenge(&sent.0)).filter(|it| *it == sent.1);
            heard = Some(Heard(challenge.ok_or(Finding::WaitingRequest)?, echo));
        }
    }

    /// `None` without a lease or an answer that fits. If a commit has the version, the next answer
    /// comes when that is over.
    #[inline]
    pub(crate) fn try_read<T>(
        &self,
        heard: Option<Heard>,
        look: impl FnOnce(&Version, Confirmed) -> T,
    ) -> Result<Option<T>, Error> {
        let Some(version) = self.try_version() else {
            return Ok(None);
        };
        Ok((self.confirm(&version, heard)?).map(|confirmed| look(&version, confirmed)))
    }

    /// An answer for a reader whose keys are its own to guard.
    pub(crate) async fn hear(&self) -> Result<Heard, Error> {
        let sent = Scattered::new(entropy::fresh()?);
        let echo = self.echo_of(*sent, self.is_brief).await?;
        Ok(Heard(*sent, echo))
    }

    async fn echo_of(&self, challenge: Challenge, may_block: bool) -> Result<Echo, Error> {
        let (echoes, seat) = self.join(challenge);
        match may_block.then(|| self.try_line()).flatten() {
            Some(line) => line.serve_group(),
            None => self.bell.ring().then_some(()).ok_or(Error::Closed)?,
        }
        echo_at(echoes.until().await, seat)
    }

    pub(crate) fn head(&self) -> Result<Head, Error> {
        self.read_afresh(|version, confirmed| version.head(&confirmed))
    }

    #[inline]
    fn confirm(&self, version: &Version, heard: Option<Heard>) -> Result<Option<Confirmed>, Error> {
        if let Some(Heard(challenge, echo)) = heard {
            return Ok(version.believed.answered(&challenge, echo)?);
        }
        let (now, lease) = (self.clock.now(), version.believed.lease_hint());
        let confirmed = version.believed.leased(now);
        let length = lease.end.saturating_sub(lease.start);
        if confirmed.is_some()
            && length >= WORTH_RENEWING
            && lease.end.saturating_sub(now.ticks) < length / 4
            && !self.is_renewing.load(Relaxed)
            && !self.is_renewing.swap(true, Relaxed)
        {
            self.bell.ring();
        }
        Ok(confirmed)
    }

    fn join(&self, challenge: Challenge) -> (Arc<Echoes>, usize) {
        let mut group = self.gathering.lock();
        group.challenges.push(challenge);
        (Arc::clone(&group.echoes), group.challenges.len() - 1)
    }

    /// Whoever finds the line free carries the question for all.
    #[cold]
    fn ask(&self) -> Result<Heard, Error> {
        let challenge = entropy::fresh()?;
        let (echoes, seat) = self.join(challenge);
        // A thread that asked at once would keep its core, and those that wait for it would never join.
        if self.is_crowded.load(Relaxed) {
            thread::yield_now();
        }
        for _ in 0..TURNS {
            if let Some(echoes) = echoes.get() {
                return Ok(Heard(challenge, echo_at(echoes, seat)?));
            }
            match self.try_line() {
                Some(line) => line.serve_group(),
                None => thread::yield_now(),
            }
        }
        if !self.bell.ring() {
            self.line().serve_group();
        }
        Ok(Heard(challenge, echo_at(echoes.wait(), seat)?))
    }

    /// Asks for futures and sleeping threads, renews leases and has heads signed, until it is stopped.
    pub(crate) fn serve(&self) {
        while self.bell.wait(None) {
            // If a host's code panics, those who waited for it get an error.
            let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                self.serve_waiting();
                self.serve_orders();
            }));
        }
    }

    fn serve_waiting(&self) {
        let (waiting, mut seen) = (|| self.gathering.lock().challenges.len(), 0);
        while (seen + 1..WORTH_ASKING).contains(&waiting()) {
            let began = Instant::now();
            seen = waiting();
            while began.elapsed() < LULL {}
        }
        if self.is_renewing.load(Relaxed) || waiting() > 0 {
            self.line().serve_group();
        }
    }

    /// From now on threads ask for themselves, and futures fail.
    pub(crate) fn stop(&self) {
        self.bell.close();
        // A waker may have dropped the last handle on the serving thread itself.
        self.serve_waiting();
    }
}
