//! A server's life: one term as the primary, and with a bucket any number, between times as a standby.

use std::time::Duration;

use anyhow::{Context, anyhow};
use kvsev::{Builder, Error, Remedy, Store};
use kvsev_server::{Config, Prepared, Secrets, Server, Standby, StartError};
use tracing::{error, info, warn};

use super::log::LAST_WORDS;
use super::orders::Orders;
use super::pid_file::PidFile;
use super::{Account, Args, opening, owner, process};
use crate::core_files;
use crate::upkeep::control::{self, Spot};

const PAUSE: Duration = Duration::from_secs(1);
/// How long a client that is slow to take its replies can keep a standby waiting.
const HANDOVER_PATIENCE: Duration = Duration::from_millis(250);

pub(super) struct Life<'a> {
    pub(super) args: &'a Args,
    pub(super) config: Config,
    pub(super) builder: Builder,
    /// The user that it has yet to become.
    pub(super) account: Option<&'a Account>,
    pub(super) orders: Orders,
    /// It is taken once it has been told that the server has started.
    pub(super) owner: &'a mut Option<Secrets>,
    /// `Some` once the server has started, in either role.
    pub(super) started: Option<Option<PidFile>>,
}

fn may_pass(error: &StartError) -> bool {
    matches!(error, StartError::Store(it) if matches!(it.remedy(), Remedy::Retry))
}

impl Life<'_> {
    pub(super) fn run(mut self) -> anyhow::Result<()> {
        let (args, creates) = (self.args, self.owner.as_ref().is_some_and(|it| it.create));
        if creates || !args.standby {
            let store = opening::open_store(
                args,
                &self.config,
                self.builder.clone(),
                self.account,
                creates,
            )?;
            let served = self.serve(&store, Server::prepare(store.clone(), self.config.clone()));
            // Opening has moved the head, so it is reported after a failed start too.
            let closed = self.close(store);
            if !self.orders.was_superseded() {
                return served.and(closed);
            }
        }
        let mut is_new = self.started.is_none();
        while let Some((standby, store)) = self.stand_by(is_new)? {
            is_new = false;
            let served = self.serve(&store, standby.prepare(store.clone()));
            let closed = self.close(store);
            match served {
                _ if self.orders.was_superseded() => {}
                // Such as a witness that failed just then.
                Err(error) if !self.orders.is_ending() => error!("{error:#}"),
                served => return served.and(closed),
            }
        }
        Ok(())
    }

    /// Returns once it has taken the store over, or with `None` has been told to stop.
    ///
    /// A server that `is_new` is refused as any start is, but for an outage. Later on, the fault may be mended.
    fn stand_by(&mut self, is_new: bool) -> anyhow::Result<Option<(Standby, Store)>> {
        let mut standby = loop {
            if self.orders.is_ending() {
                return Ok(None);
            }
            match Standby::listen(self.builder.clone(), self.config.clone()) {
                Err(error) if !is_new => error!("cannot stand by yet: {:#}", anyhow!(error)),
                listening => break listening?,
            }
            std::thread::sleep(PAUSE);
        };
        self.config.metrics = standby.metrics_address();
        (self.config.metrics).inspect(|address| info!("metrics on http://{address}/metrics"));
        let (mut is_following, mut trouble) = (false, None);
        while !self.orders.is_ending() {
            match standby.poll() {
                Ok(Some(store)) => return Ok(Some((standby, store))),
                Ok(None) if !is_following || trouble.is_some() => {
                    (is_following, trouble) = (true, None);
                    self.report_start(["standing by".into()])?;
                }
                Ok(None) => {}
                Err(error) if is_new && !is_following && !may_pass(&error) => {
                    return Err(match error {
                        StartError::Store(error) => self.args.store.explain(error),
                        error => error.into(),
                    });
                }
                Err(error) => {
                    let text = error.to_string();
                    if trouble.as_ref() != Some(&text) {
                        error!("the standby cannot go on, and keeps trying: {text}");
                    }
                    trouble = Some(text);
                    self.report_start([])?;
                }
            }
        }
        Ok(None)
    }

    /// Returns once it has been stopped. Dropping the result waits for the last clients.
    fn serve(
        &mut self,
        store: &Store,
        prepared: Result<Prepared, StartError>,
    ) -> anyhow::Result<Server> {
        let prepared = prepared?;
        self.account.take().map(Account::assume).transpose()?;
        core_files::allow(self.args.enable_coredumps)?;
        let mut server = prepared.listen()?;
        self.config.metrics = server.metrics_address();

        info!("{}", store.protection());
        let head = owner::announce(store)?;
        let place = &self.args.store.place;
        let spot = place
            .is_given()
            .then(|| Spot::of(place, || Ok(head.store_id())));
        let _control = spot.transpose()?.map(|spot| {
            control::listen(spot, store.clone(), server.handle().clone()).inspect_err(|e| {
                warn!("kvsev head, backup, scrub and repair cannot reach this server: {e}")
            })
        });
        (self.config.metrics).inspect(|address| info!("metrics on http://{address}/metrics"));
        self.orders.direct_to(Some(server.handle().clone()));
        let endpoints = server.endpoints().iter();
        let reported = self.report_start(endpoints.map(|it| format!("listening on {it}")));
        if reported.is_ok() {
            server.wait_at_most(
                place
                    .data_url
                    .as_ref()
                    .map_or(Duration::MAX, |_| HANDOVER_PATIENCE),
            );
        }
        self.orders.direct_to(None);
        reported.map(|()| server)
    }

    /// Logs `news`, and the first time tells whoever waits for the server.
    fn report_start(&mut self, news: impl IntoIterator<Item = String>) -> anyhow::Result<()> {
        let (args, is_first) = (self.args, self.started.is_none());
        if is_first {
            self.started = Some(args.pidfile.as_deref().map(PidFile::create).transpose()?);
            super::warn_of_frailty(args);
        }
        news.into_iter().for_each(|line| info!("{line}"));
        if let Some(owner) = self.owner.take() {
            owner.report(Ok(()));
        }
        if is_first && args.daemon {
            process::report_ready(args.verbose > 0)?;
        }
        Ok(())
    }

    fn close(&self, store: Store) -> anyhow::Result<()> {
        let closed = store.clone().close();
        match (&closed, self.args.store.place.is_given()) {
            (Ok(head), true) => {
                info!(target: LAST_WORDS, "stopped in epoch {}, at --expect-head {head}", head.epoch());
            }
            (Ok(head), false) => info!("stopped in epoch {}", head.epoch()),
            // Another copy has gone on, so no start can use this one's head.
            (Err(Error::Superseded(_)), _) | (Err(_), false) => {}
            (Err(_), true) => {
                let head = store.danger_unconfirmed_head();
                warn!(target: LAST_WORDS, "only this process's memory says that the last head was {head}");
                warn!(target: LAST_WORDS, "if nothing else vouches, start with --expect-head {head}");
            }
        }
        closed.map(drop).context("the store did not close cleanly")
    }
}
