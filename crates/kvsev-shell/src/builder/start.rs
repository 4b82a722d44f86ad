//! Turns the settings into a store.

use std::sync::Arc;
use std::time::Duration;

use kvsev_core::lease::Leases;
use snp_attach::{Attached, Choice, Program};

use super::Builder;
use crate::auth_vms::{Daemon, Founder, Guests, Kept};
use crate::clock::Clock;
use crate::durable::{Contents, Inspection, Intent, Loaded, Place};
use crate::error::{BadInput, Error, OpenError, StartError};
use crate::owner_key::OwnerKey;
use crate::store::{AsyncStore, Store, unblock};
use crate::witness::Watch;

#[cfg(feature = "embedded-host")]
const EMBEDDED: Option<Program<'_>> = Some(Program {
    image: auth_vm_kernel::IMAGE,
    other_images: &[],
    payload: || Box::new(auth_protocol::AuthVm::new()),
    sp_seed: None,
});
/// Another crate's features do not make this one a host.
#[cfg(not(feature = "embedded-host"))]
const EMBEDDED: Option<Program<'_>> = None;

/// A bucket's primary writes on until it has seen that its seat is taken.
const BUCKET_TRIES: u32 = 30;
const BUCKET_PAUSE: Duration = Duration::from_millis(100);

/// Why a start failed.
pub(super) enum Failure<E> {
    Store(Error),
    Caller(E),
}

impl<E, F: Into<Error>> From<F> for Failure<E> {
    fn from(error: F) -> Self {
        Self::Store(error.into())
    }
}

impl<E: From<Error>> Failure<E> {
    pub(super) fn into_callers(self) -> E {
        match self {
            Self::Store(error) => error.into(),
            Self::Caller(error) => error,
        }
    }
}

impl Store {
    /// An empty store on the best platform that this process has. [`protection`](Self::protection)
    /// says which that is.
    ///
    /// That is SEV-SNP, or else KVM, or else a library. It steps down only where the machine has no better, and
    /// never because of an error. So it fails if KVM has SEV-SNP on but a device is closed to this user or a CPU is
    /// offline, and if `/dev/kvm` opens and then does not work. Without SEV-SNP, a `/dev/kvm` that is missing or
    /// closed gives the library, which catches what plain KVM does. With `KVSEV_DANGER_PLATFORM` set to `kvm` or
    /// `simulated`, the process tries nothing stronger. `kvsev doctor` says how to get more.
    ///
    /// Inside an SEV-SNP guest, which cannot launch VMs, this fails and asks for a host or a witness.
    ///
    /// ```
    /// let store = kvsev::Store::new()?;
    /// println!("{}", store.protection());
    /// assert!(store.is_empty()?);
    /// # Ok::<(), kvsev::Error>(())
    /// ```
    pub fn new() -> Result<Self, Error> {
        Self::builder().build()
    }

    /// An empty store for tests, whose Auth VM runs as a library. It needs no KVM and no
    /// descriptor, and behaves as any other store does.
    #[cfg(feature = "embedded-host")]
    pub fn simulated() -> Result<Self, Error> {
        Self::builder().simulated().build()
    }

    /// Starts from the settings of [`Store::new`].
    pub fn builder() -> Builder {
        Builder::default()
    }
}

impl Builder {
    /// Opens the store in its [`directory`](Self::directory) or [`bucket`](Self::bucket), and never
    /// creates one there. With neither it returns an empty store in memory.
    ///
    /// An opening stops any other copy of the store that has the same daemon or witness. One that is
    /// refused changes no file, and disturbs no such copy.
    ///
    /// # Anchors
    ///
    /// Old files are as authentic as new ones, so an anchor must name the latest head: the store's Auth VM, alive
    /// in the [daemon](Self::connect), the [witness](Self::witness), or [you](Self::expect_head).
    /// [`Store::opened`] says which did, and [`OpenError`](crate::OpenError) why none would.
    ///
    /// The files must rebuild to the latest head that any anchor names, and hold the others' heads on the way
    /// there. An opening never goes past that head. It drops a later record, unless the log says that this was
    /// sealed: then the anchor is stale, and the opening fails.
    ///
    /// The daemon knows a store by its owner key, and keeps a closed store's Auth VM. That VM proves its head by a
    /// fresh confirmation. Its line's first report is verified again, so a VM of another image, or one that today's
    /// settings refuse, vouches for nothing. Its line goes on, unless this opening has a witness or other
    /// [leases](crate::Protection::has_leases). Every other opening starts the next line, one epoch later.
    ///
    /// An opening waits until no earlier holder can answer under a lease or a
    /// [`witness_interval`](Self::witness_interval).
    ///
    /// # Moving and upgrading
    ///
    /// For a new machine, Auth VM image or firmware, close the store and open it with its witness, or else at its
    /// head. Another daemon takes [`danger_change_anchor`](Self::danger_change_anchor) too. The store keeps its
    /// id and its earlier heads, and its epochs go on, so old receipts still verify. An earlier release refuses
    /// files of a later format, so upgrade a bucket's standbys before its primary.
    pub fn build(self) -> Result<Store, Error> {
        build_if(self, |_| Ok(()))
    }

    /// Makes a new, empty store in its [`directory`](Self::directory) or [`bucket`](Self::bucket).
    ///
    /// It refuses if that holds a store, or if the daemon or the witness knows one of this owner key. A creation
    /// that was cut short can be run again, unless it got as far as its first head.
    pub fn create(self) -> Result<Store, Error> {
        self.run(Intent::Create, |_| Ok(()))
    }

    /// [`build`](Self::build) for an asynchronous program. The work is done on a thread of its own.
    pub async fn build_async(self) -> Result<AsyncStore, Error> {
        unblock(|| self.build().map(AsyncStore::from)).await
    }

    /// [`create`](Self::create) for an asynchronous program.
    pub async fn create_async(self) -> Result<AsyncStore, Error> {
        unblock(|| self.create().map(AsyncStore::from)).await
    }

    /// Reads the store in its [`directory`](Self::directory) without opening it, to scrub it or to
    /// back it up. It changes no file, moves no head, and disturbs no running copy.
    ///
    /// Something must vouch for the files, as for [`build`](Self::build).
    ///
    /// ```
    /// # let directory = tempfile::tempdir()?;
    /// # let key = kvsev::OwnerKey::generate()?;
    /// let builder = kvsev::Store::builder().directory(&directory).owner_key(key);
    /// # let builder = builder.simulated();
    /// let head = builder.clone().create()?.close()?;
    ///
    /// let files = builder.expect_head(head).inspect()?;
    /// assert!(files.scrub()?.is_clean());
    /// assert_eq!(files.head(), head);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn inspect(&self) -> Result<Inspection, Error> {
        self.inspect_loaded(self.load()?.ok_or(BadInput::NoDirectory)?)
    }

    pub(super) fn inspect_loaded(&self, loaded: Loaded) -> Result<Inspection, Error> {
        let owner = self.owner.as_ref().ok_or(OpenError::NoOwnerKey)?;
        let has_daemon = matches!(self.attach.host, Choice::Daemon(_));
        let visit = has_daemon.then(|| self.founder(owner)).transpose()?;
        loaded.inspect(self.watch().as_deref(), visit, &self.clock)
    }

    fn run<E: From<Error>>(
        &self,
        intent: Intent,
        check: impl FnMut(&Contents<'_>) -> Result<(), E>,
    ) -> Result<Store, E> {
        self.check_fence()?;
        let (mut loaded, mut check) = (self.load()?, check);
        let mut tries = match self.durable.place {
            None => 1,
            Some(Place::Directory(_)) => 2,
            Some(Place::Bucket(_)) => BUCKET_TRIES,
        };
        loop {
            tries -= 1;
            match (self.start(intent, loaded.as_mut(), &mut check), &mut loaded) {
                // A dead process's last swap can arrive after the witness was read. If it was that, the
                // files hold its head; if not, they are now refused for what they are.
                (Err(Failure::Store(Error::Superseded(_))), Some(loaded)) if tries > 0 => {
                    (loaded.home.bucket()).inspect(|_| std::thread::sleep(BUCKET_PAUSE));
                    loaded.catch_up(self.watch().as_deref())?;
                }
                (started, _) => return started.map_err(Failure::into_callers),
            }
        }
    }

    /// Only a strict witness keeps a second copy out of a bucket.
    pub(super) fn check_fence(&self) -> Result<(), Error> {
        let is_fenced = self.witness.is_some() && self.witness_interval.is_none();
        match self.durable.place {
            Some(Place::Bucket(_)) if !is_fenced => Err(BadInput::BucketNeedsWitness.into()),
            _ => Ok(()),
        }
    }

    pub(super) fn load(&self) -> Result<Option<Loaded>, Error> {
        let mut loaded = Loaded::find(&self.durable, self.owner.as_ref())?;
        (loaded.iter_mut()).try_for_each(|it| it.catch_up(self.watch().as_deref()))?;
        Ok(loaded)
    }

    /// Tries all that could refuse a start from `loaded`.
    pub(super) fn rehearse(&self, loaded: &mut Loaded) -> Result<(), Error> {
        let owner = self.owner.as_ref().ok_or(OpenError::NoOwnerKey)?;
        let (founder, mut daemon) = self.founder(owner)?;
        (loaded.rehearse(Intent::Open, &founder, daemon.as_mut())).map(drop)
    }

    pub(super) fn start<E>(
        &self,
        intent: Intent,
        loaded: Option<&mut Loaded>,
        check: &mut dyn FnMut(&Contents<'_>) -> Result<(), E>,
    ) -> Result<Store, Failure<E>> {
        let owner = self.owner.clone().map_or_else(OwnerKey::generate, Ok)?;
        let (mut founder, mut daemon) = self.founder(&owner)?;
        let (line, restored) = match loaded {
            None => {
                if let Some(daemon) = daemon.as_mut().filter(|_| self.owner.is_some())
                    && daemon.claimed_heads()?.iter().any(Option::is_some)
                {
                    return Err(OpenError::DirectoryNotNamed.into());
                }
                (founder.first_line()?, None)
            }
            Some(loaded) => {
                let mut rehearsed = loaded.rehearse(intent, &founder, daemon.as_mut())?;
                rehearsed.loaded.show(check).map_err(Failure::Caller)?;
                rehearsed.take_seat(&founder)?;
                let mut kept = Kept::default();
                if let Some(daemon) = daemon {
                    kept = daemon.take_over(&mut founder.attached)?;
                }
                let (line, restored) = rehearsed.open(&founder, kept)?;
                (line, Some(restored))
            }
        };
        // No later line may run on a weaker platform.
        founder.attached.require(line.attested.platform);
        if line.attested.is_page_swap_disabled() {
            founder.attached.require_page_swap_disabled();
        }
        Ok(Store::start(founder, line, restored, self.conduct.clone())?)
    }

    pub(super) fn watch(&self) -> Option<Arc<Watch>> {
        let interval = self.witness_interval;
        (self.witness.clone()).map(|witness| Arc::new(Watch::new(witness, interval)))
    }

    /// The best leases that the clock is good for, and those that the store takes.
    fn leases(&self, attached: &Attached, clock: snp_attach::Clock) -> (Leases, Leases) {
        let is_shared = clock == snp_attach::Clock::SharedWithHost;
        let worth = match Clock::IS_DIRECT {
            true if clock == snp_attach::Clock::Secure || self.trusts_clock => Leases::Remote,
            true if is_shared => Leases::Local,
            _ => Leases::Off,
        };
        let may_be_taken_over = attached.daemon().is_some() && self.durable.place.is_some();
        let taken = match (worth, &self.witness) {
            _ if self.forgoes_leases => Leases::Off,
            // Nothing that stops this machine stops its witness.
            (Leases::Local, Some(_)) => Leases::Off,
            (Leases::Remote, None) if is_shared => Leases::Local,
            // Its host could serve two holders of one line, whose counters run at different rates.
            (Leases::Remote, None) if may_be_taken_over => Leases::Off,
            _ => worth,
        };
        (worth, taken)
    }

    fn founder(&self, owner: &OwnerKey) -> Result<(Founder, Option<Daemon>), Error> {
        let mut settings = self.attach.clone();
        settings.is_witnessed = self.witness.is_some() && self.witness_interval.is_none();
        // Clients pin the software SP, and must not need another pin after each takeover.
        let seed = owner.derive("kvsev software SP seed v1", &[]);
        let sp_seed = matches!(self.durable.place, Some(Place::Bucket(_))).then_some(&*seed);
        let program = EMBEDDED.map(|program| Program { sp_seed, ..program });
        let attached = settings.attach(program).map_err(StartError::of)?;
        let daemon = attached.daemon().map(|daemon| Daemon::new(daemon, owner));
        let clock_evidence = attached.clock();
        let (clock_worth, leases) = self.leases(&attached, clock_evidence);
        let founder = Founder {
            owner: owner.for_protocol(),
            attached,
            attest_successors: self.attest_successors,
            needs_proof_of_end: self.attach.needs_decommission_proof,
            witness: self.watch(),
            clock: self.clock.clone(),
            clock_evidence,
            clock_worth,
            leases,
        };
        Ok((founder, daemon))
    }
}

/// A [`build`](Builder::build) that `check` can refuse, once the files are read and before anything
/// has changed. A store in memory is not checked.
pub fn build_if<E: From<Error>>(
    builder: Builder,
    check: impl FnMut(&Contents<'_>) -> Result<(), E>,
) -> Result<Store, E> {
    builder.run(Intent::Open, check)
}
