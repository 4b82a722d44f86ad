//! One client's guests and pools, and the rules that make its requests safe to repeat.
//!
//! A request that makes something is recognised by its id, which names what it made. A request to
//! a guest is compared with the last one that the guest ran. Each guest and pool has its own lock,
//! on which a repeat waits while the original is running.

use std::{
    mem,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use parking_lot::{Mutex, RwLock};
use snp_mailbox::{
    Guest, Host, HostError, Pool,
    wire::{Fingerprint, Id, Kept, MAX_KEPT, Operation, Outcome, Refusal, Reply, Request},
};

use super::{
    Peer,
    ledger::{Claim, Ledger},
    quota::{Permit, Quota},
    tenure::{Caller, Tenure},
};

const SPENT: Outcome = Outcome::Refused(Refusal::SpentId);

pub(super) struct Session {
    host: Arc<dyn Host>,
    guests: Allowance,
    pools: Allowance,
    /// Never held while the host is called, nor while a slot's lock is awaited.
    ledger: Mutex<Ledger<Arc<Slot>>>,
    /// Every running request holds it for reading, so a takeover waits for them.
    tenure: RwLock<Tenure>,
    /// The image that understands the daemon's inquiry.
    askable: Option<&'static [u8]>,
    /// Until it launches an image that might mistake the daemon's inquiry for something else.
    may_be_asked: AtomicBool,
}

/// A client's own quota of something, and the one that peers share.
pub(super) struct Allowance {
    pub(super) own: Quota,
    pub(super) shared: Quota<Peer>,
}

type Permits = (Permit, Permit<Peer>);

/// Identifies a request.
#[derive(Clone, Copy, PartialEq)]
struct Stamp {
    id: Id,
    fingerprint: Fingerprint,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Guest,
    Pool,
    /// It makes nothing, but must not run twice.
    Deed,
}

struct Slot {
    made_by: Stamp,
    /// Checked before locking, so that takes which name each other as pools cannot deadlock.
    kind: Kind,
    content: Mutex<Content>,
}

enum Content {
    Guest(HeldGuest),
    Pool {
        pool: Box<dyn Pool>,
        _permits: Permits,
    },
    /// Making it ended in this way.
    Nothing(Outcome),
}

struct HeldGuest {
    guest: Box<dyn Guest>,
    last: Option<(Stamp, Outcome)>,
    /// The reply to its last call, once a later request has taken `last`.
    last_reply: Option<Vec<u8>>,
    is_retired: bool,
    _permits: Permits,
}

impl Session {
    pub(super) fn new(
        host: Arc<dyn Host>,
        guests: Allowance,
        pools: Allowance,
        first: Caller,
        askable: Option<&'static [u8]>,
    ) -> Self {
        Self {
            host,
            guests,
            pools,
            ledger: Mutex::new(Ledger::new()),
            tenure: RwLock::new(Tenure(first)),
            askable,
            may_be_asked: AtomicBool::new(true),
        }
    }

    /// Whether there is nothing here to come back to.
    pub(super) fn is_blank(&self) -> bool {
        self.ledger.lock().is_blank()
    }

    pub(super) fn holds_guests(&self) -> bool {
        self.guest_count() > 0
    }

    pub(super) fn guest_count(&self) -> usize {
        let slots = self.slots();
        slots.iter().filter(|slot| slot.kind == Kind::Guest).count()
    }

    /// The oldest guest's reply to the daemon's own inquiry.
    pub(super) fn inquire(&self, request: &[u8]) -> Option<Vec<u8>> {
        let slots = self.slots();
        // Read second, so that it covers all of those.
        let may_be_asked = self.may_be_asked.load(SeqCst);
        let mut guests = (slots.iter()).filter(|slot| may_be_asked && slot.kind == Kind::Guest);
        guests.find_map(|slot| slot.content.lock().look(slot.made_by.id, request).ok()?)
    }

    /// Gives up the pools, which end when the result is dropped.
    pub(super) fn release_pools(&self) -> impl Sized + use<> {
        self.release_where(|slot| slot.kind == Kind::Pool)
    }

    /// A look, a listing and a freeing go to `about_others`, once the caller has been admitted.
    pub(super) fn answer(
        &self,
        caller: Caller,
        message: &[u8],
        about_others: impl FnOnce(Operation) -> Outcome,
    ) -> Reply {
        let fingerprint = Fingerprint::of(message);
        let outcome = match Request::decode(message) {
            Ok(Request { id, operation }) => {
                self.run(caller, Stamp { id, fingerprint }, operation, about_others)
            }
            Err(_) => Outcome::Refused(Refusal::Malformed),
        };
        Reply {
            request: fingerprint,
            outcome,
        }
    }

    fn run(
        &self,
        caller: Caller,
        stamp: Stamp,
        operation: Operation,
        about_others: impl FnOnce(Operation) -> Outcome,
    ) -> Outcome {
        let is_lasting = caller.holder.is_some();
        if is_lasting && operation == Operation::TakeOver {
            return self.take_over(caller);
        }
        let tenure = self.tenure.read();
        if !tenure.admits(caller) {
            return Outcome::Refused(Refusal::Superseded);
        }
        let peer = caller.peer;
        if let Operation::Launch(spec) | Operation::OpenPool(spec) = &operation {
            let may_ask = is_lasting && self.askable == Some(&*spec.image);
            self.may_be_asked.fetch_and(may_ask, SeqCst);
        }
        match operation {
            Operation::Ping => Outcome::Done,
            Operation::TakeOver => Outcome::Refused(Refusal::Malformed),
            Operation::Info => self.host.info().map_or_else(Outcome::Failed, Outcome::Info),
            Operation::KeysLast => (self.host.info().map(|info| info.has_lasting_keys))
                .map_or_else(Outcome::Failed, Outcome::KeysLast),
            Operation::BootId => (self.host.info().map(|info| info.boot_id))
                .map_or_else(Outcome::Failed, Outcome::BootId),
            Operation::CanDisablePageSwap => (self.host.info().map(|it| it.can_disable_page_swap))
                .map_or_else(Outcome::Failed, Outcome::CanDisablePageSwap),
            Operation::Look(..) | Operation::List(_) => about_others(operation),
            Operation::Free(_) => self.once(stamp, Kind::Deed, || {
                Content::Nothing(about_others(operation))
            }),
            Operation::Launch(spec) => self.make_guest(peer, stamp, || self.host.launch(&spec)),
            Operation::Take(pool) => self.make_guest(peer, stamp, || self.take(pool)),
            Operation::OpenPool(spec) => self.make(peer, stamp, Kind::Pool, |_permits| {
                let pool = self.host.pool(&spec)?;
                Ok(Content::Pool { pool, _permits })
            }),
            Operation::Call(guest, message) => self
                .on_guest(guest, stamp, |guest| {
                    Ok(Outcome::Message(guest.call(&message)?.into()))
                })
                .unwrap_or(Outcome::Failed(HostError::Gone)),
            Operation::Retire(guest) => self
                .on_guest(guest, stamp, |guest| guest.retire().map(|()| Outcome::Done))
                .unwrap_or(Outcome::Done),
            Operation::Release(id) => {
                let slot = self.ledger.lock().release(id);
                drop(slot);
                Outcome::Done
            }
            // Its token may be used again, so the ledger stays open.
            Operation::Goodbye if is_lasting => {
                self.release_where(|_| true);
                Outcome::Done
            }
            Operation::Goodbye => {
                let ledger = mem::replace(&mut *self.ledger.lock(), Ledger::closed());
                drop(ledger);
                Outcome::Done
            }
        }
    }

    fn take_over(&self, caller: Caller) -> Outcome {
        let mut tenure = self.tenure.write();
        if tenure.pass_to(caller) {
            self.release_where(|slot| slot.content.lock().kept(slot.made_by.id).is_none());
        } else if !tenure.admits(caller) {
            return Outcome::Refused(Refusal::Superseded);
        }
        let mut last_id = self.ledger.lock().highest();
        let mut guests = Vec::new();
        for slot in self.slots() {
            let content = slot.content.lock();
            if let Content::Guest(HeldGuest {
                last: Some((stamp, _)),
                ..
            }) = &*content
            {
                last_id = last_id.max(stamp.id);
            }
            guests.extend(content.kept(slot.made_by.id));
        }
        Outcome::TakenOver { last_id, guests }
    }

    /// Each guest is found only when its turn comes. So if the holder replaces one meanwhile, the
    /// successor is asked too.
    pub(super) fn look(&self, message: &[u8]) -> Result<Vec<Vec<u8>>, HostError> {
        let guest_after = |id| {
            let mut slots = self.slots().into_iter();
            slots.find(|slot| slot.kind == Kind::Guest && slot.made_by.id > id)
        };
        let (mut replies, mut last) = (Vec::new(), Id(0));
        for _ in 0..MAX_KEPT {
            let Some(slot) = guest_after(last) else { break };
            last = slot.made_by.id;
            replies.extend(slot.content.lock().look(last, message)?);
        }
        Ok(replies)
    }

    fn slots(&self) -> Vec<Arc<Slot>> {
        let entries = self.ledger.lock().entries();
        entries.into_iter().map(|(_, slot)| slot).collect()
    }

    fn release_where(&self, unwanted: impl Fn(&Slot) -> bool) -> Vec<Arc<Slot>> {
        let mut slots = self.slots();
        slots.retain(|slot| unwanted(slot));
        for slot in &slots {
            self.ledger.lock().release(slot.made_by.id);
        }
        slots
    }

    fn find(&self, id: Id, kind: Kind) -> Option<Arc<Slot>> {
        let slot = self.ledger.lock().get(id);
        slot.filter(|slot| slot.kind == kind)
    }

    fn take(&self, pool: Id) -> Result<Box<dyn Guest>, HostError> {
        let slot = self.find(pool, Kind::Pool).ok_or(HostError::Gone)?;
        match &mut *slot.content.lock() {
            Content::Pool { pool, .. } => pool.take(),
            _ => Err(HostError::Gone),
        }
    }

    fn make_guest(
        &self,
        peer: Peer,
        stamp: Stamp,
        start: impl FnOnce() -> Result<Box<dyn Guest>, HostError>,
    ) -> Outcome {
        self.make(peer, stamp, Kind::Guest, |_permits| {
            Ok(Content::Guest(HeldGuest {
                guest: start()?,
                last: None,
                last_reply: None,
                is_retired: false,
                _permits,
            }))
        })
    }

    fn make(
        &self,
        peer: Peer,
        stamp: Stamp,
        kind: Kind,
        build: impl FnOnce(Permits) -> Result<Content, HostError>,
    ) -> Outcome {
        self.once(stamp, kind, || {
            (self.permits(peer, kind).map_err(Outcome::Refused))
                .and_then(|permits| build(permits).map_err(Outcome::Failed))
                .unwrap_or_else(Content::Nothing)
        })
    }

    /// Runs `act`, unless this id has been seen before.
    fn once(&self, stamp: Stamp, kind: Kind, act: impl FnOnce() -> Content) -> Outcome {
        let slot = Arc::new(Slot {
            made_by: stamp,
            kind,
            content: Mutex::new(Content::Nothing(interrupted())),
        });
        let mut content = slot.content.lock();
        let claim = self.ledger.lock().claim(stamp.id, &slot);
        match claim {
            Claim::New => {}
            Claim::Repeat(first) if first.made_by == stamp => {
                return first.content.lock().outcome();
            }
            Claim::Repeat(_) | Claim::Spent => return SPENT,
        }
        *content = act();
        if matches!(*content, Content::Nothing(_)) {
            self.ledger.lock().fail(stamp.id);
        }
        content.outcome()
    }

    fn permits(&self, peer: Peer, kind: Kind) -> Result<Permits, Refusal> {
        let allowance = match kind {
            Kind::Pool => &self.pools,
            _ => &self.guests,
        };
        Ok((allowance.own.acquire(())?, allowance.shared.acquire(peer)?))
    }

    /// Runs `act` if this request is later than the guest's last. None if there is no such guest.
    fn on_guest(
        &self,
        id: Id,
        stamp: Stamp,
        act: impl FnOnce(&mut dyn Guest) -> Result<Outcome, HostError>,
    ) -> Option<Outcome> {
        let slot = self.find(id, Kind::Guest)?;
        let Content::Guest(held) = &mut *slot.content.lock() else {
            return None;
        };
        Some(match &held.last {
            Some((last, outcome)) if *last == stamp => outcome.clone(),
            Some((last, _)) if last.id >= stamp.id => SPENT,
            _ => {
                if let Some((_, Outcome::Message(reply))) = held.last.take() {
                    held.last_reply = Some(reply);
                }
                let (_, outcome) = held.last.insert((stamp, interrupted()));
                *outcome = act(&mut *held.guest).unwrap_or_else(Outcome::Failed);
                held.is_retired |= *outcome == Outcome::Done;
                outcome.clone()
            }
        })
    }
}

impl Content {
    /// What a new holder is told, if this is a guest that runs, or one that was retired after a call.
    ///
    /// That call's reply may be all that lets the holder finish what the retirement was for.
    fn kept(&self, id: Id) -> Option<Kept> {
        let Self::Guest(held) = self else {
            return None;
        };
        let reply = match &held.last {
            Some((_, Outcome::Message(reply))) => Some(reply.clone()),
            _ if held.is_retired => Some(held.last_reply.clone()?),
            Some((_, Outcome::Failed(error))) if ends_guest(error) => return None,
            _ => None,
        };
        let greeting = held.guest.greeting().into();
        Some(Kept {
            id,
            greeting,
            reply,
        })
    }

    /// The reply to `message`, of a guest that a new holder would be told of. Nothing is recorded.
    fn look(&mut self, id: Id, message: &[u8]) -> Result<Option<Vec<u8>>, HostError> {
        match (self.kept(id), self) {
            (Some(_), Self::Guest(held)) if !held.is_retired => match held.guest.call(message) {
                Ok(reply) => Ok(Some(reply.into())),
                Err(error) if ends_guest(&error) => Ok(None),
                Err(error) => Err(error),
            },
            (kept, _) => Ok(kept.and_then(|kept| kept.reply)),
        }
    }

    /// The answer to the request that made this.
    fn outcome(&self) -> Outcome {
        match self {
            Self::Guest(held) => Outcome::Message(held.guest.greeting().into()),
            Self::Pool { .. } => Outcome::Done,
            Self::Nothing(failure) => failure.clone(),
        }
    }
}

fn ends_guest(error: &HostError) -> bool {
    matches!(
        error,
        HostError::Gone | HostError::Hung | HostError::Faulted(_)
    )
}

/// Recorded before the host is called, so that a request which makes it panic is not run again.
fn interrupted() -> Outcome {
    Outcome::Failed(HostError::Faulted("the host panicked".into()))
}
