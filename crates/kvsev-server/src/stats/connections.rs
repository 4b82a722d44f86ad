//! `stats conns`: what each connection is doing.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::clock::Time;

#[derive(Clone, Copy)]
pub(crate) enum Activity {
    Waiting,
    /// In the middle of a value.
    Receiving,
    Answering,
    /// The client is slow to read.
    Sending,
}

/// memcached's name for each [`Activity`].
const STATES: [&str; 4] = [
    "conn_waiting",
    "conn_nread",
    "conn_parse_cmd",
    "conn_mwrite",
];

#[derive(Clone, Default)]
pub(crate) struct Connections(Arc<Mutex<Register>>);

#[derive(Default)]
struct Register {
    entered: u64,
    open: BTreeMap<u64, Arc<Entry>>,
}

pub(super) struct Entry {
    pub(super) listener: usize,
    pub(super) peer: Option<SocketAddr>,
    /// The activity above the time of the last request, so that one store notes both.
    state: AtomicU64,
}

/// A connection is listed for as long as this lives.
pub(crate) struct Presence {
    all: Connections,
    number: u64,
    entry: Arc<Entry>,
    last_request: Time,
}

impl Connections {
    pub(crate) fn enter(&self, listener: usize, peer: Option<SocketAddr>, now: Time) -> Presence {
        let state = AtomicU64::new(now.into());
        let entry = Arc::new(Entry {
            listener,
            peer,
            state,
        });
        let mut register = self.0.lock();
        let number = register.entered;
        register.entered += 1;
        register.open.insert(number, Arc::clone(&entry));
        Presence {
            all: self.clone(),
            number,
            entry,
            last_request: now,
        }
    }

    pub(super) fn all(&self) -> BTreeMap<u64, Arc<Entry>> {
        self.0.lock().open.clone()
    }
}

impl Entry {
    /// The name of its activity, and the time of its last request.
    pub(super) fn state(&self) -> (&'static str, Time) {
        let [time @ .., activity, _, _, _] = self.state.load(Relaxed).to_le_bytes();
        (
            STATES[usize::from(activity) % STATES.len()],
            Time::from_le_bytes(time),
        )
    }
}

impl Presence {
    pub(crate) fn note(&self, activity: Activity) {
        let state = (activity as u64) << Time::BITS | u64::from(self.last_request);
        self.entry.state.store(state, Relaxed);
    }

    pub(crate) fn begin_request(&mut self, now: Time) {
        self.last_request = now;
        self.note(Activity::Answering);
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        self.all.0.lock().open.remove(&self.number);
    }
}
