//! Chooses what a client trusts, and connects it.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use kvsev_receipt::Checker;
use kvsev_wire::attested::{Reply, Request, SMALL_FRAME, Stage};
use snp_verify::{Crl, Policy, VcekSource, VerifiedReport};
use tokio::sync::{Mutex, mpsc};
use zeroize::Zeroizing;

use crate::attest::{Attested, attest};
use crate::audit::{Auditor, Callback, MOST_QUEUED, Standing};
use crate::error::{Alarm, Error};
use crate::link::{Link, unexpected_reply, unless_failed};
use crate::memory::{Memory, default_folder};
use crate::session::{Client, Line, Session};
use crate::tls::{self, Identity};

const LONGEST_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// The settings of a [`Client`].
#[derive(Clone)]
#[must_use]
pub struct Builder {
    server_policy: Policy,
    auth_vm_policy: Policy,
    server_crls: Vec<Crl>,
    auth_vm_crls: Vec<Crl>,
    vceks: Option<Arc<dyn VcekSource>>,
    store_id: Option<[u8; 32]>,
    folder: Option<PathBuf>,
    identity: Option<Arc<Identity>>,
    timeout: Duration,
    on_alarm: Option<Callback>,
    accept_gap: bool,
    in_background: bool,
}

impl Builder {
    pub(crate) fn new(server_policy: Policy) -> Self {
        Self {
            server_policy,
            auth_vm_policy: Policy::standard(),
            server_crls: Vec::new(),
            auth_vm_crls: Vec::new(),
            vceks: None,
            store_id: None,
            folder: None,
            identity: None,
            timeout: Duration::from_secs(10),
            on_alarm: None,
            accept_gap: false,
            in_background: false,
        }
    }

    /// Sets what the Auth VM's report must show, as [`Checker::policy`] does.
    pub fn auth_vm_policy(mut self, policy: Policy) -> Self {
        self.auth_vm_policy = policy;
        self
    }

    /// Adds a revocation list for the server's report, which then needs a current one from its root.
    pub fn server_crl(mut self, crl: Crl) -> Self {
        self.server_crls.push(crl);
        self
    }

    /// The same for the Auth VM's report, which is judged with each signed head. So the client stops
    /// once the list has run out.
    pub fn auth_vm_crl(mut self, crl: Crl) -> Self {
        self.auth_vm_crls.push(crl);
        self
    }

    /// Finds the certificate of the server's chip, which its host does not usually supply.
    ///
    /// The source's revocation lists count as [`server_crl`](Self::server_crl)s.
    pub fn vcek_source(mut self, source: impl VcekSource + 'static) -> Self {
        self.vceks = Some(Arc::new(source));
        self
    }

    /// Demands this store. Otherwise the first store seen at an address is demanded from then on.
    pub fn store_id(mut self, id: [u8; 32]) -> Self {
        self.store_id = Some(id);
        self
    }

    /// Remembers stores and heads here, and not in `$XDG_STATE_HOME/kvsev` or `~/.local/state/kvsev`.
    ///
    /// Files are replaced whole and under a lock, so clients can share the folder. A damaged one is
    /// [`Error::Memory`].
    pub fn state_folder(mut self, folder: impl Into<PathBuf>) -> Self {
        self.folder = Some(folder.into());
        self
    }

    /// Shows this certificate to a server that asks for one.
    pub fn identity(mut self, identity: Identity) -> Self {
        self.identity = Some(Arc::new(identity));
        self
    }

    /// Sets how long each connection, request and signature may take: 10 seconds by default.
    ///
    /// A server that is too busy to give evidence is asked again for that long.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout.min(LONGEST_TIMEOUT);
        self
    }

    /// Calls `alarm` for each [`Alarm`]. It runs on one of the runtime's tasks, so it should be quick.
    pub fn on_alarm(mut self, alarm: impl Fn(&Alarm) + Send + Sync + 'static) -> Self {
        self.on_alarm = Some(Arc::new(alarm));
        self
    }

    /// Connects even if the store is further ahead of the remembered head than it keeps heads for.
    ///
    /// **A fork then goes unnoticed if the other branch has grown by that many epochs.**
    pub fn danger_accept_gap(mut self) -> Self {
        self.accept_gap = true;
        self
    }

    /// Returns each answer as soon as its proof holds, and has its head signed in the background.
    ///
    /// **A lie is then returned before it is caught, and an answer may be from any epoch since the last
    /// that this client saw.** [`Client::verified`] waits for the signature. Call it before a read too, if
    /// the server must not hide other clients' newest writes.
    ///
    /// Many answers then share one signature. Requests wait only if the answers of 4,096 epochs are
    /// queued.
    pub fn danger_check_in_background(mut self) -> Self {
        self.in_background = true;
        self
    }

    /// Attests the server at `HOST:PORT` and its Auth VM, and checks its head against the remembered one.
    pub async fn connect(&self, address: &str) -> Result<Client, Error> {
        let standing = Arc::new(Standing::new(self.on_alarm.clone()));
        let session = self.open_session(address, &standing).await;
        Ok(Client(Arc::new(session.map_err(|e| standing.fail(e))?)))
    }

    /// Attests a server that waits for its owner, and only then hands it the secrets to serve with.
    ///
    /// `owner_key` is the contents of the file that `kvsev keygen` wrote. A server with files opens its
    /// store, and never creates it. This returns once it serves, or with its reason for not starting.
    ///
    /// Anyone can launch the same image with other flags. So the measurement, or on Azure the PCRs,
    /// should cover the server's command line, or the policy should demand a HOST_DATA or a chip
    /// that is yours.
    pub async fn provision(
        &self,
        address: &str,
        owner_key: &[u8],
        tls: &Identity,
    ) -> Result<VerifiedReport, Error> {
        self.hand_over(address, owner_key, tls, false).await
    }

    /// [`provision`](Self::provision), but the server creates its store, and refuses if there is one.
    pub async fn provision_new_store(
        &self,
        address: &str,
        owner_key: &[u8],
        tls: &Identity,
    ) -> Result<VerifiedReport, Error> {
        self.hand_over(address, owner_key, tls, true).await
    }

    async fn hand_over(
        &self,
        address: &str,
        owner_key: &[u8],
        tls: &Identity,
        create: bool,
    ) -> Result<VerifiedReport, Error> {
        let (mut link, attested) = self.open_attested(address, Stage::AwaitingOwner).await?;
        let request = Request::Provision {
            create,
            owner_key,
            tls_key: tls.key.secret_der(),
            chain: tls.chain.iter().map(AsRef::as_ref).collect(),
        };
        let request = Zeroizing::new(request.encode());
        let mut frame = link.call(&request, SMALL_FRAME).await?;
        while Reply::decode(&frame) == Some(Reply::Starting) {
            [frame] = link.pipeline(&[], [SMALL_FRAME]).await?;
        }
        match Reply::decode(&unless_failed(frame)?) {
            Some(Reply::Provisioned) => Ok(attested.report),
            _ => Err(unexpected_reply()),
        }
    }

    async fn open(&self, address: &str) -> Result<Link, Error> {
        let config = tls::config(self.identity.as_deref());
        let config = config.map_err(|error| Error::BadInput(error.to_string()))?;
        Link::open(address, &config, self.timeout).await
    }

    async fn open_attested(&self, address: &str, stage: Stage) -> Result<(Link, Attested), Error> {
        let mut link = self.open(address).await?;
        let (policy, vceks) = (&self.server_policy, self.vceks.as_ref());
        let attested = attest(&mut link, stage, policy, vceks, &self.server_crls).await?;
        let found = attested.store_id;
        match self.store_id.filter(|&expected| expected != found) {
            Some(expected) => Err(Alarm::OtherStore { expected, found }.into()),
            None => Ok((link, attested)),
        }
    }

    async fn open_session(
        &self,
        address: &str,
        standing: &Arc<Standing>,
    ) -> Result<Session, Error> {
        let folder = self.folder.clone().map_or_else(default_folder, Ok)?;
        let (
            link,
            Attested {
                report,
                stage,
                store_id,
            },
        ) = self.open_attested(address, Stage::Serving).await?;
        let memory = Memory::new(folder, store_id);
        let (server, named) = (address.to_owned(), self.store_id.is_some());
        memory.with(move |m| m.bind(&server, named)).await?;

        let checker = Checker::new(store_id).policy(self.auth_vm_policy.clone());
        let mut auditor = Auditor {
            link: self.open(address).await?,
            checker: (self.auth_vm_crls.iter().cloned()).fold(checker, Checker::with_crl),
            memory,
            standing: Arc::clone(standing),
            last: None,
            accept_gap: self.accept_gap,
        };
        let (_, auth_vm_report) = auditor.audit(&[]).await?;
        let (sender, queue) = mpsc::channel(MOST_QUEUED);
        let auditor = Arc::new(Mutex::new(auditor));
        tokio::spawn(Auditor::run(Arc::clone(&auditor), queue));
        Ok(Session {
            line: Mutex::new(Line { link, queued: None }),
            auditor,
            queue: sender,
            in_background: self.in_background,
            proves_misses: stage != Stage::ServingWithoutDumps,
            standing: Arc::clone(standing),
            store_id,
            server_report: report,
            auth_vm_report,
        })
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("state_folder", &self.folder)
            .field("timeout", &self.timeout)
            .finish_non_exhaustive()
    }
}
