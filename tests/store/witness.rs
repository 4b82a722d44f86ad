//! A store whose head is also kept by a witness, on a link and a host that fail on cue.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use futures_lite::future::block_on;
use kvsev::{
    BadInput, Builder, Cause, Error, Head, Outcome, OwnerKey, Store, Testimony, Witness,
    WitnessError, WitnessRecord,
};
use parking_lot::Mutex;

use crate::faulty_host::{Fault, FaultyHost};
use crate::support::{text, with_alarms};

const SHORT: Duration = Duration::from_millis(300);
const LONG: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Link {
    #[default]
    Sound,
    Refused,
    LosesRequests,
    LosesReplies,
    ReplaysLastReply,
}

#[derive(Default)]
pub(crate) struct Register {
    pub(crate) record: Mutex<Option<WitnessRecord>>,
    pub(crate) link: Mutex<Link>,
    /// It arrives just before the next swap.
    pub(crate) delayed: Mutex<Option<WitnessRecord>>,
    pub(crate) name: Mutex<&'static str>,
    last_reply: Mutex<Option<Testimony>>,
}

impl Register {
    pub(crate) fn head(&self) -> Head {
        self.record.lock().unwrap().head
    }

    fn exchange(
        &self,
        challenge: [u8; 16],
        act: impl FnOnce(&mut Option<WitnessRecord>),
    ) -> Result<Testimony, WitnessError> {
        let (link, mut record) = (self.link.lock(), self.record.lock());
        if matches!(*link, Link::Sound | Link::LosesReplies) {
            act(&mut record);
        }
        let mut last_reply = self.last_reply.lock();
        match *link {
            Link::Sound => Ok(*last_reply
                .insert(Testimony::new(*record, challenge).of_register(*self.name.lock()))),
            Link::ReplaysLastReply => Ok(last_reply.unwrap()),
            Link::Refused => Err(WitnessError::NoEffect("refused".into())),
            _ => Err(WitnessError::NoAnswer("timed out".into())),
        }
    }
}

impl Witness for Register {
    fn read(&self, challenge: [u8; 16]) -> Result<Testimony, WitnessError> {
        self.exchange(challenge, |_| ())
    }

    fn swap(
        &self,
        expected: Option<&Head>,
        new: &WitnessRecord,
        challenge: [u8; 16],
    ) -> Result<Testimony, WitnessError> {
        self.exchange(challenge, |record| {
            *record = self.delayed.lock().take().or(*record);
            if record.as_ref().map(|record| &record.head) == expected {
                *record = Some(*new);
            }
        })
    }
}

fn witnessed(builder: Builder, interval: Duration) -> (Builder, Arc<Register>) {
    let witness = Arc::new(Register::default());
    let builder = builder.witness(witness.clone()).witness_interval(interval);
    (builder, witness)
}

fn start(interval: Duration) -> (Store, Arc<Register>) {
    let (builder, witness) = witnessed(Store::builder().simulated(), interval);
    let store = builder.build().unwrap();
    store.insert("key", "old").unwrap();
    (store, witness)
}

#[track_caller]
pub(crate) fn eventually<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        match attempt() {
            Some(found) => return found,
            None => assert!(began.elapsed() < Duration::from_secs(30), "it never came"),
        }
        thread::sleep(Duration::from_millis(5));
    }
}

fn strict() -> (Store, Arc<Register>) {
    let witness = Arc::new(Register::default());
    let builder = Store::builder().simulated().witness(witness.clone());
    let store = builder.build().unwrap();
    store.insert("key", "old").unwrap();
    assert_eq!(text(&store, "key").unwrap(), "old");
    (store, witness)
}

/// The errors of each kind of read.
fn refusals(store: &Store) -> [Error; 4] {
    [
        store.get("key").unwrap_err(),
        block_on(store.get_async("key")).unwrap_err(),
        store.receipt("key", [0; 32]).unwrap_err(),
        store.range(..).next().unwrap().unwrap_err(),
    ]
}

#[test]
fn by_default_no_read_goes_without_the_witnesss_fresh_word() {
    for link in [Link::Refused, Link::LosesReplies, Link::ReplaysLastReply] {
        let (store, witness) = strict();
        *witness.link.lock() = link;
        for error in refusals(&store) {
            assert!(matches!(error, Error::Unavailable(Cause::Witness(_))));
        }
        *witness.link.lock() = Link::Sound;
        assert_eq!(text(&store, "key").unwrap(), "old");
    }
}

#[test]
fn by_default_the_very_next_read_sees_that_another_copy_went_on() {
    let (store, witness) = strict();
    let elsewhere = strict().1.record.lock().take();
    *witness.record.lock() = elsewhere;
    for error in refusals(&store) {
        assert!(matches!(error, Error::Superseded(_)), "{error}");
    }
}

#[test]
fn by_default_nothing_is_read_while_the_witness_may_be_ahead() {
    let (store, witness) = strict();
    // An idle check may find the link first, and the write is then refused.
    let write = eventually(|| {
        *witness.link.lock() = Link::Sound;
        store.get("key").ok()?;
        *witness.link.lock() = Link::LosesReplies;
        match store.insert("key", "new") {
            Err(Error::Indeterminate(write)) => Some(write),
            _ => None,
        }
    });
    for error in refusals(&store) {
        assert!(matches!(error, Error::Unavailable(_)), "{error}");
    }
    *witness.link.lock() = Link::Sound;
    assert_eq!(store.resolve(&write).unwrap(), Outcome::Applied);
    assert_eq!(text(&store, "key").unwrap(), "new");
}

#[test]
fn only_an_interval_is_announced_as_a_danger() {
    let said = |store: Store| store.protection().to_string().contains("DANGER");
    assert_eq!((said(strict().0), said(start(LONG).0)), (false, true));
}

#[test]
fn checks_among_writes_and_idle_spells_raise_no_alarm() {
    let (builder, witness) = witnessed(Store::builder().simulated(), Duration::ZERO);
    let (store, alarms) = with_alarms(builder);
    for n in 0..200 {
        store.insert("key", n.to_string()).unwrap();
        assert_eq!(witness.head().epoch(), n + 1);
        thread::sleep(Duration::from_millis(n % 8));
    }
    assert_eq!(eventually(|| store.head().ok()), witness.head());
    assert!(alarms.lock().is_empty());
}

#[test]
fn without_its_witness_a_store_refuses_writes_at_once_and_still_reads() {
    let (store, witness) = start(LONG);
    *witness.link.lock() = Link::Refused;
    let refused = store.insert("key", "new");
    assert!(matches!(refused, Err(Error::NotApplied(Cause::Witness(_)))));
    assert_eq!(store.stats().witness_answers, Some(false));
    assert_eq!(text(&store, "key").unwrap(), "old");

    *witness.link.lock() = Link::Sound;
    eventually(|| store.insert("key", "new").ok());
    assert_eq!(store.head().unwrap(), witness.head());
}

#[test]
fn reads_stop_after_the_interval_and_go_on_when_the_witness_is_back() {
    for link in [Link::Refused, Link::LosesReplies, Link::ReplaysLastReply] {
        let (store, witness) = start(SHORT);
        *witness.link.lock() = link;
        thread::sleep(SHORT);
        for stopped in [store.get("key").err(), store.receipt("key", [0; 32]).err()] {
            assert!(matches!(
                stopped,
                Some(Error::Unavailable(Cause::Witness(_)))
            ));
        }
        *witness.link.lock() = Link::Sound;
        assert_eq!(eventually(|| store.get("key").ok()).unwrap(), b"old");
    }
}

#[test]
fn a_swap_without_an_answer_is_indeterminate_until_the_witness_is_back() {
    for link in [
        Link::LosesRequests,
        Link::LosesReplies,
        Link::ReplaysLastReply,
    ] {
        let (store, witness) = start(LONG);
        *witness.link.lock() = link;
        let Err(Error::Indeterminate(write)) = store.insert("key", "new") else {
            panic!("the outcome cannot be known");
        };
        // The first try may still arrive, so a refusal of the second settles nothing.
        *witness.link.lock() = Link::Refused;
        assert!(matches!(
            store.resolve(&write),
            Err(Error::Indeterminate(_))
        ));
        assert!(matches!(store.insert("a", ""), Err(Error::NotApplied(_))));
        assert!(store.recover(&write.head_before()).is_err());
        assert_eq!(text(&store, "key").unwrap(), "old");

        *witness.link.lock() = Link::Sound;
        assert_eq!(store.resolve(&write).unwrap(), Outcome::Applied);
        assert_eq!(text(&store, "key").unwrap(), "new");
        assert_eq!(witness.head(), write.head_after());
    }
}

#[test]
fn of_two_copies_only_one_goes_on_even_if_both_make_the_same_write() {
    for second_writes in [Some("new"), Some("other"), None] {
        let builder = Store::builder().simulated();
        let builder = builder.owner_key(OwnerKey::generate().unwrap());
        let (builder, witness) = witnessed(builder, SHORT);
        let first = builder.clone().witness_interval(LONG).build().unwrap();
        assert!(matches!(builder.clone().build(), Err(Error::Superseded(_))));
        // An empty witness lets a second store reach the same head, as a copy of memory would.
        *witness.record.lock() = None;
        let (second, alarms) = with_alarms(builder);

        first.insert("key", "new").unwrap();
        let stopped = match second_writes {
            Some(value) => second.insert("key", value).unwrap_err(),
            None => eventually(|| alarms.lock().first().cloned()),
        };
        let Error::Superseded(found) = stopped else {
            panic!("{stopped}");
        };
        assert_eq!(found.witnessed_head(), first.head().ok());
        assert!(matches!(second.get("key"), Err(Error::Superseded(_))));
        let own = found.own_head();
        assert!(matches!(second.recover(&own), Err(Error::Superseded(_))));
        first.insert("key", "newer").unwrap();
        drop(second);
        assert_eq!(alarms.lock().len(), 1);
    }
}

#[test]
fn whatever_the_host_does_to_a_write_the_store_ends_at_the_witnessed_head() {
    for fault in [Fault::Kill, Fault::Garble, Fault::LoseReply] {
        for message in 0..6 {
            let host = FaultyHost::new();
            let (builder, witness) = witnessed(host.builder(), LONG);
            let store = builder.build().unwrap();
            store.insert("key", "old").unwrap();
            host.during(message..message + 3, fault);
            let written = store.insert("key", "new");
            host.heal();
            let expected = match written {
                Ok(()) => "new",
                Err(Error::Indeterminate(write)) => {
                    assert_eq!(eventually(|| store.resolve(&write).ok()), Outcome::Applied);
                    "new"
                }
                Err(_) => "old",
            };
            let found = eventually(|| store.get("key").ok()).unwrap();
            assert_eq!(found, expected.as_bytes(), "{fault:?} at {message}");
            eventually(|| store.insert("next", "").ok());
            assert_eq!(store.head().unwrap(), witness.head());
        }
    }
}

#[test]
fn a_lost_auth_vm_is_replaced_only_through_the_witness() {
    let host = FaultyHost::new();
    let (builder, witness) = witnessed(host.builder(), LONG);
    let store = builder.build().unwrap();
    let first = store.head().unwrap();
    store.insert("key", "old").unwrap();

    *witness.link.lock() = Link::LosesReplies;
    host.during(0..1, Fault::Kill);
    assert!(matches!(store.get("key"), Err(Error::AuthVmLost(_))));
    eventually(|| (witness.head().line() == 1).then_some(()));
    assert!(matches!(store.get("key"), Err(Error::AuthVmLost(_))));
    let stale = store.recover(&first);
    assert!(matches!(
        stale,
        Err(Error::BadInput(BadInput::UnexpectedHead { .. }))
    ));

    *witness.link.lock() = Link::Sound;
    assert_eq!(eventually(|| store.get("key").ok()).unwrap(), b"old");
    assert_eq!(store.head().unwrap(), witness.head());
    assert_eq!((witness.head().line(), witness.head().epoch()), (1, 2));
}
