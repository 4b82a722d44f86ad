//! A bucket in memory that fails on cue, and a witness whose seat does.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Cursor, ErrorKind, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use kvsev::{Bid, Bucket, Head, Occupant, Seat, Testimony, Witness, WitnessError, WitnessRecord};
use parking_lot::Mutex;

use crate::witness::Register;

pub(super) type Objects = BTreeMap<String, Vec<u8>>;

/// Sees each request's kind and name before it is served, and may fail it.
type Hook = Arc<dyn Fn(&str, &str) -> io::Result<()> + Send + Sync>;

#[derive(Default)]
pub(super) struct Memory {
    pub(super) objects: Mutex<Objects>,
    /// Each request's kind.
    pub(super) requests: Mutex<Vec<&'static str>>,
    /// While this is `Some`, new objects go into it, and no listing shows them.
    pub(super) unlisted: Mutex<Option<BTreeSet<String>>>,
    /// Every object goes on with zeros for ever.
    pub(super) is_endless: Mutex<bool>,
    pub(super) replaced: AtomicU64,
    hook: Mutex<Option<Hook>>,
}

pub(super) fn timeout() -> io::Result<()> {
    Err(ErrorKind::TimedOut.into())
}

impl Memory {
    /// Besides the four requests, it sees "landed" once an object has been stored.
    pub(super) fn on_request(
        &self,
        hook: impl Fn(&str, &str) -> io::Result<()> + Send + Sync + 'static,
    ) {
        *self.hook.lock() = Some(Arc::new(hook));
    }

    /// What an opening stores to see that it can is spared by "landed".
    pub(super) fn fail(&self, kind: &'static str) {
        self.on_request(move |found, name| {
            let is_spared = kind == "landed" && name.starts_with("rehearsal");
            if found == kind && !is_spared {
                timeout()
            } else {
                Ok(())
            }
        });
    }

    pub(super) fn mend(&self) {
        *self.hook.lock() = None;
    }

    pub(super) fn copy(&self) -> Objects {
        self.objects.lock().clone()
    }

    pub(super) fn names(&self, start: &str) -> Vec<String> {
        let objects = self.objects.lock();
        objects
            .keys()
            .filter(|it| it.starts_with(start))
            .cloned()
            .collect()
    }

    pub(super) fn count(&self, kind: &str) -> usize {
        self.requests
            .lock()
            .iter()
            .filter(|it| **it == kind)
            .count()
    }

    fn hear(&self, kind: &'static str, name: &str) -> io::Result<()> {
        self.requests.lock().push(kind);
        let hook = self.hook.lock().clone();
        hook.map_or(Ok(()), |hook| hook(kind, name))
    }
}

impl Bucket for Memory {
    fn name(&self) -> String {
        format!("memory://{self:p}")
    }

    fn put(&self, name: &str, bytes: &[u8], replaces: bool) -> io::Result<()> {
        self.hear("put", name)?;
        let mut objects = self.objects.lock();
        if objects.contains_key(name) {
            replaces.then_some(()).ok_or(ErrorKind::AlreadyExists)?;
            self.replaced.fetch_add(1, SeqCst);
        }
        objects.insert(name.into(), bytes.into());
        drop(objects);
        (self.unlisted.lock().iter_mut()).for_each(|it| _ = it.insert(name.into()));
        self.hear("landed", name)
    }

    fn get(&self, name: &str) -> io::Result<Box<dyn Read + Send>> {
        self.hear("get", name)?;
        let bytes = self.objects.lock().get(name).cloned();
        let zeros = io::repeat(0).take(if *self.is_endless.lock() { u64::MAX } else { 0 });
        Ok(Box::new(
            Cursor::new(bytes.ok_or(ErrorKind::NotFound)?).chain(zeros),
        ))
    }

    fn list(&self, after: &str) -> io::Result<Vec<(String, u64)>> {
        self.hear("list", after)?;
        let unlisted = self.unlisted.lock().clone().unwrap_or_default();
        let objects = self.objects.lock();
        let shown = (objects.iter().rev())
            .filter(|(name, _)| name.as_str() > after && !unlisted.contains(*name));
        Ok(shown
            .map(|(name, bytes)| (name.clone(), bytes.len() as u64))
            .collect())
    }

    fn delete(&self, names: &[String]) -> io::Result<()> {
        assert!(names.len() <= 1000);
        self.hear("delete", "")?;
        names
            .iter()
            .for_each(|name| _ = self.objects.lock().remove(name));
        Ok(())
    }
}

/// One machine's way to a witness that has a seat.
#[derive(Clone, Default)]
pub(super) struct Election {
    pub(super) register: Arc<Register>,
    pub(super) seat: Arc<Mutex<Option<u64>>>,
    /// That of any of its candidates.
    pub(super) last_bid: Arc<Mutex<Option<Bid>>>,
    /// To the seat, this machine is frozen.
    pub(super) is_silent: Arc<Mutex<bool>>,
    /// Its bids arrive, and their answers do not.
    pub(super) is_deaf: Arc<Mutex<bool>>,
}

impl Election {
    pub(super) fn for_another_machine(&self) -> Self {
        let (register, seat) = (self.register.clone(), self.seat.clone());
        Self {
            register,
            seat,
            ..Self::default()
        }
    }

    /// This machine's seat runs out, and it does not hear of that.
    pub(super) fn lapse(&self) {
        let mut is_silent = self.is_silent.lock();
        (*is_silent, *self.seat.lock()) = (true, None);
    }
}

impl Witness for Election {
    fn read(&self, challenge: [u8; 16]) -> Result<Testimony, WitnessError> {
        self.register.read(challenge)
    }

    fn swap(
        &self,
        expected: Option<&Head>,
        new: &WitnessRecord,
        challenge: [u8; 16],
    ) -> Result<Testimony, WitnessError> {
        self.register.swap(expected, new, challenge)
    }

    fn seat(&self) -> Option<Box<dyn Seat>> {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Some(Box::new(Candidate(self.clone(), NEXT.fetch_add(1, SeqCst))))
    }
}

struct Candidate(Election, u64);

impl Seat for Candidate {
    fn bid(&mut self, bid: Bid) -> Result<Occupant, WitnessError> {
        let (is_silent, mut seat) = (self.0.is_silent.lock(), self.0.seat.lock());
        if *is_silent {
            return Err(WitnessError::NoAnswer("frozen".into()));
        }
        *self.0.last_bid.lock() = Some(bid);
        match bid {
            Bid::Look => {}
            Bid::Keep => _ = seat.get_or_insert(self.1),
            Bid::Seize => *seat = Some(self.1),
            Bid::Leave => _ = seat.take_if(|it| *it == self.1),
        }
        if *self.0.is_deaf.lock() {
            return Err(WitnessError::NoAnswer("cut off".into()));
        }
        Ok(match *seat {
            None => Occupant::Nobody,
            Some(it) if it == self.1 => Occupant::Caller,
            Some(_) => Occupant::Another,
        })
    }
}
