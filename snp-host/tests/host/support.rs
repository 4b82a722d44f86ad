//! Guests and helpers that the tests share.

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use snp_host::{Builder, LocalHost};
use snp_mailbox::{Guest, Host, HostError, Image, LaunchSpec};

/// snp-guest's example, whose source lists the requests that it takes.
pub(crate) const EXERCISER: &[u8] = include_bytes!("exerciser.img");

pub(crate) fn spec(image: &[u8]) -> LaunchSpec {
    LaunchSpec::new(image.to_vec()).with_host_data([7; 32])
}

pub(crate) fn exerciser(builder: Builder) -> (LocalHost, Box<dyn Guest>) {
    let host = builder.kvm().unwrap();
    let guest = host.launch(&spec(EXERCISER)).unwrap();
    (host, guest)
}

/// An image of bare machine code, with a page of data and a page of stack.
pub(crate) fn image_of(code: &[u8]) -> Vec<u8> {
    let len = u32::try_from(Image::HEADER_LEN + code.len()).unwrap();
    let header = [Image::VERSION, len, len, 4096, 4096, 4096, 0, 0, 0, 0].map(u32::to_le_bytes);
    [&Image::MAGIC, header.as_flattened(), code].concat()
}

#[track_caller]
pub(crate) fn assert_faulted(error: Option<HostError>, cause: &str) {
    let named = matches!(&error, Some(HostError::Faulted(text)) if text.contains(cause));
    assert!(named, "expected a fault with {cause:?}, but got {error:?}");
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

#[track_caller]
pub(crate) fn keep_trying(mut done: impl FnMut() -> bool) {
    let give_up = Instant::now() + Duration::from_secs(120);
    while !done() {
        assert!(Instant::now() < give_up, "it did not happen in time");
    }
}

#[track_caller]
pub(crate) fn wait_until(mut done: impl FnMut() -> bool) {
    keep_trying(|| {
        std::thread::sleep(Duration::from_millis(2));
        done()
    });
}

/// Calls back to back until the guest answers one by polling. That takes two cores.
pub(crate) fn start_polling(host: &LocalHost, guest: &mut dyn Guest, request: &[u8]) {
    let before = host.stats().polled_calls;
    keep_trying(|| {
        guest.call(request).unwrap();
        host.stats().polled_calls > before
    });
}
