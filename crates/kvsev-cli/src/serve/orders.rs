//! What tells a server to stop: signals, and the news that another copy has taken its store over.

use std::sync::Arc;

use kvsev_server::Handle;
use parking_lot::Mutex;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::Signals;
use tracing::{error, info, warn};

#[derive(Clone, Default)]
pub(super) struct Orders(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    server: Option<Handle>,
    is_ending: bool,
    is_superseded: bool,
}

impl Orders {
    /// Obeys signals until the process ends.
    pub(super) fn from_signals(is_durable: bool) -> std::io::Result<Self> {
        let mut signals = Signals::new([SIGTERM, SIGINT, SIGUSR1, SIGUSR2, SIGHUP])?;
        let orders = Self::default();
        let own = orders.clone();
        let obey = move || {
            signals
                .forever()
                .for_each(|signal| own.obey(signal, is_durable))
        };
        let thread = std::thread::Builder::new().name("kvsev-signals".into());
        thread.spawn(obey).map(|_| orders)
    }

    /// They go to this server from now on, and any that waits does too.
    pub(super) fn direct_to(&self, server: Option<Handle>) {
        self.change(|state| state.server = server);
    }

    pub(super) fn step_down(&self) {
        self.change(|state| state.is_superseded = true);
    }

    pub(super) fn is_ending(&self) -> bool {
        self.0.lock().is_ending
    }

    /// Whether the store that has just been closed was taken over.
    pub(super) fn was_superseded(&self) -> bool {
        std::mem::take(&mut self.0.lock().is_superseded)
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.0.lock();
        change(&mut state);
        if state.is_ending || state.is_superseded {
            state.server.iter().for_each(Handle::stop);
        }
    }

    fn obey(&self, signal: i32, is_durable: bool) {
        let server = self.0.lock().server.clone();
        match (signal, server) {
            (SIGHUP, Some(server)) => match server.refresh_certificates() {
                Ok(()) => info!("SIGHUP: any TLS files have been read again"),
                Err(error) => error!("SIGHUP: {error}"),
            },
            (SIGUSR2, _) if is_durable => {
                warn!("SIGUSR2 drops no item of --data-dir or --data-url; flush_all does")
            }
            (SIGUSR2, Some(server)) => match server.reset() {
                Ok(()) => warn!("SIGUSR2: every item has been dropped"),
                Err(error) => error!("SIGUSR2: the cache was not reset: {error}"),
            },
            // A server that has yet to start reads the files then, and has no item.
            (SIGHUP | SIGUSR2, None) => {}
            _ => self.change(|state| state.is_ending = true),
        }
    }
}
