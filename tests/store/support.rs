use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use kvsev::{Builder, Error, Platform, Store};
use parking_lot::Mutex;
use snp_host::LocalHost;

pub(crate) fn simulated() -> Store {
    Store::simulated().unwrap()
}

pub(crate) fn on_kvm() -> Store {
    Store::builder().require(Platform::Kvm).build().unwrap()
}

pub(crate) fn simulated_host() -> LocalHost {
    let payload = || Box::new(auth_protocol::AuthVm::new()) as _;
    LocalHost::simulated(auth_vm_kernel::IMAGE, payload).unwrap()
}

pub(crate) fn text(store: &Store, key: &str) -> Option<String> {
    let value = store.get(key).unwrap();
    value.map(|value| String::from_utf8(value).unwrap())
}

pub(crate) fn keys(range: kvsev::Range) -> Vec<Vec<u8>> {
    range.map(|pair| pair.unwrap().0).collect()
}

pub(crate) type Alarms = Arc<Mutex<Vec<Error>>>;

pub(crate) fn with_alarms(builder: Builder) -> (Store, Alarms) {
    let alarms = Alarms::default();
    let heard = alarms.clone();
    let builder = builder.on_alarm(move |error| heard.lock().push(error.clone()));
    (builder.build().unwrap(), alarms)
}

/// Fails if `test` hangs, and leaves its thread behind.
#[track_caller]
pub(crate) fn in_time(test: impl FnOnce() + Send + 'static) {
    let (running, ended) = mpsc::channel::<()>();
    let test = thread::spawn(move || {
        let _running = running;
        test();
    });
    let end = ended.recv_timeout(Duration::from_secs(120));
    assert_ne!(end, Err(mpsc::RecvTimeoutError::Timeout), "it hangs");
    test.join().unwrap();
}

/// Runs `queue` while the committer is held up, so that all it queues forms one round.
pub(crate) fn in_one_round<T>(store: &Store, queue: impl FnOnce() -> T) -> T {
    let ((entered, has_entered), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
    thread::scope(|scope| {
        scope.spawn(move || {
            let hold = |tx: &mut kvsev::Transaction| {
                tx.danger_skip_write_check();
                entered.send(()).unwrap();
                released.recv().unwrap_err();
                Ok::<_, Error>(())
            };
            store.transaction(hold).unwrap();
        });
        has_entered.recv().unwrap();
        let _release_even_on_panic = release;
        queue()
    })
}

/// Flips a bit of the first stored record that contains `text`.
pub(crate) fn garble(store: &Store, text: &str) {
    store.danger_tamper(|map, _| {
        let found = map.danger_regions().into_iter().any(|(_, region)| {
            let at = region
                .windows(text.len())
                .position(|w| w == text.as_bytes());
            at.map(|at| region[at] ^= 1).is_some()
        });
        assert!(found, "{text} is not stored");
    });
}

#[track_caller]
pub(crate) fn damaged_key<T: std::fmt::Debug>(outcome: Result<T, Error>) -> Option<Vec<u8>> {
    match outcome {
        Err(Error::Damaged(damage)) => damage.key().map(<[u8]>::to_vec),
        other => panic!("expected damage, got {other:?}"),
    }
}
