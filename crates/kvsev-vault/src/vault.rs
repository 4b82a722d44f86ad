//! How a vault starts, and where its keys come from.

use std::fmt;
use std::sync::Arc;

use kvsev_vault_vm::message::{Material, Order, Wrapped};
use kvsev_vault_vm::sealed::{self, Label};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use snp_attach::{Choice, Program, Settings};
use snp_mailbox::{Host, Platform};
use snp_verify::{Bulletin, Crl, Policy, VcekSource};
use zerocopy::{FromZeros, IntoBytes};

use crate::guest::Guest;
use crate::guests::{Earlier, Guests};
use crate::launcher::Launcher;
use crate::{Algorithm, Call, ClientKey, Error, Key, KeyMemory, Output, Protection};
use crate::{IMAGE, StartError, images, leaving_no_trace, pem, session, simulated_payload};

/// An attested guest that holds one client's keys. Clones are the same vault, for any thread.
///
/// The guest ends when the last clone and the last [`Key`] have been dropped.
#[derive(Clone)]
pub struct Vault(Arc<Guests>);

impl Vault {
    /// Describes a vault for this client.
    pub fn builder(client: &ClientKey) -> Builder {
        Builder::new(client)
    }

    /// Where new keys are kept. One that was unwrapped [may have less](Key::protection).
    pub fn protection(&self) -> &Protection {
        &self.0.current.protection
    }

    /// Makes a key that has never been outside the vault.
    pub fn generate(&self, algorithm: Algorithm) -> Result<Key, Error> {
        self.new_key(&self.0.current, Order::Generate, &[algorithm as u8])
    }

    /// Sends a key to the vault, encrypted to the key in its report. Erase `key` afterwards.
    ///
    /// A P-256 key is its big-endian scalar, and an Ed25519 key its seed. An HMAC key has 16 bytes
    /// or more.
    pub fn import(&self, algorithm: Algorithm, key: &[u8]) -> Result<Key, Error> {
        match algorithm {
            Algorithm::HmacSha256 if key.len() >= 16 => {}
            Algorithm::HmacSha256 => return Err(Error::BadKey("it is shorter than 16 bytes")),
            _ if key.len() == algorithm.key_len() => {}
            _ => return Err(Error::BadKey("its length does not suit the algorithm")),
        }
        let (sealed, _) = leaving_no_trace(|| {
            let mut material = Material::new_zeroed();
            material.algorithm = algorithm as u8;
            match material.bytes.get_mut(..key.len()) {
                Some(start) => start.copy_from_slice(key),
                // HMAC itself does this to a long key.
                None => material.bytes[..32].copy_from_slice(&Sha256::digest(key)),
            }
            session::seal_to(&self.0.current.public, Label::Import, material.as_bytes())
        })?;
        self.new_key(&self.0.current, Order::Import, &sealed)
    }

    /// Imports the first private key in a PEM file, and leaves no copy of it. Erase `pem` afterwards.
    ///
    /// It is P-256 or Ed25519, unencrypted, in PKCS #8 or SEC 1.
    pub fn import_pem(&self, pem: &[u8]) -> Result<Key, Error> {
        leaving_no_trace(|| {
            let (algorithm, key) = pem::private_key(pem).map_err(Error::BadKey)?;
            self.import(algorithm, &key)
        })
    }

    /// Brings back a key from [`Key::wrap`], for the purpose that it had.
    ///
    /// The client key, the chip or software Secure Processor and the guest policy must be those
    /// under which it was wrapped. A key from a release with another [image](images()) comes
    /// back in a further guest, of that image. So does one that was wrapped without
    /// [PAGE_SWAP_DISABLE](Protection::is_page_swap_disabled), unless the policy requires that.
    pub fn unwrap_key(&self, wrapped: &[u8]) -> Result<Key, Error> {
        if wrapped.len() != size_of::<Wrapped>() {
            return Err(Error::CannotUnwrap);
        }
        match self.unwrap_in(&self.0.current, wrapped) {
            Err(Error::CannotUnwrap) => {}
            outcome => return outcome,
        }
        // The bytes do not name their guest, and one guest that fails must not hide the others.
        let mut failure = Error::CannotUnwrap;
        for earlier in &self.0.earlier {
            match self.unwrap_under(earlier, wrapped) {
                Ok(key) => return Ok(key),
                Err(Error::CannotUnwrap) => {}
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    /// Runs many calls with few entries into the guest, and gives each one's outcome, in order.
    ///
    /// ```
    /// use kvsev_vault::{Algorithm, Call, ClientKey, Output, Vault};
    ///
    /// let vault = Vault::builder(&ClientKey::generate()?).start()?;
    /// let key = vault.generate(Algorithm::HmacSha256)?;
    /// let mut calls = ["one", "two"].map(|text| Call::mac(&key, text.as_bytes()));
    /// assert_eq!(vault.batch(&mut calls)[1], Ok(Output::Mac(key.mac(b"two")?)));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[must_use]
    pub fn batch(&self, calls: &mut [Call<'_>]) -> Vec<Result<Output, Error>> {
        let mut outcomes = Vec::with_capacity(calls.len());
        for calls in calls.chunk_by_mut(|a, b| Arc::ptr_eq(&a.key.guest, &b.key.guest)) {
            let key = calls[0].key;
            match Arc::ptr_eq(&key.vault, &self.0) {
                true => key.guest.run_all(calls, &mut outcomes),
                false => outcomes.extend(calls.iter().map(|_| Err(Error::UnknownKey))),
            }
        }
        outcomes
    }

    fn new_key(&self, guest: &Arc<Guest>, order: Order, argument: &[u8]) -> Result<Key, Error> {
        let key = session::parse(&guest.command(order, 0, argument)?)?;
        Key::new(Arc::clone(&self.0), Arc::clone(guest), key)
    }

    fn unwrap_in(&self, guest: &Arc<Guest>, wrapped: &[u8]) -> Result<Key, Error> {
        match self.new_key(guest, Order::Unwrap, wrapped) {
            Err(Error::NotAuthentic) => Err(Error::CannotUnwrap),
            outcome => outcome,
        }
    }

    /// A new guest stays only if it opens the key, so that a damaged key leaves none running.
    fn unwrap_under(&self, earlier: &Earlier, wrapped: &[u8]) -> Result<Key, Error> {
        let mut kept = earlier.guest.lock();
        if let Some(guest) = &*kept {
            return self.unwrap_in(guest, wrapped);
        }
        let guest = leaving_no_trace(|| self.0.launcher.launch(&earlier.recipe));
        let guest = Arc::new(guest.map_err(Error::earlier_image)?);
        let memory = [self.protection(), &guest.protection].map(Protection::key_memory);
        if memory == [KeyMemory::Secret, KeyMemory::Ordinary] {
            let why = "it got no memory from memfd_secret; raise RLIMIT_MEMLOCK";
            return Err(Error::EarlierImage(why.into()));
        }
        let key = self.unwrap_in(&guest, wrapped)?;
        *kept = Some(guest);
        Ok(key)
    }
}

impl fmt::Debug for Vault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Vault")
            .field("protection", self.protection())
            .finish_non_exhaustive()
    }
}

/// Settings for a [`Vault`].
///
/// By default the vault runs in this process, on the best platform that works. If that is not
/// SEV-SNP, its software Secure Processor is seeded from the client key. That key alone then opens
/// the wrapped keys, on any machine.
#[must_use]
pub struct Builder {
    client: ClientKey,
    pub(crate) image: &'static [u8],
    pub(crate) earlier: Vec<&'static [u8]>,
    attach: Settings,
}

impl Builder {
    fn new(client: &ClientKey) -> Self {
        Self {
            client: client.clone(),
            image: IMAGE,
            earlier: images().skip(1).collect(),
            attach: Settings::default(),
        }
    }

    /// Runs the vault in the `kvsev host` daemon at a `unix:`, `vsock:` or `tls:` address.
    ///
    /// Its software Secure Processor is believed if it is [pinned](Self::pin_software_sp), or if the
    /// address is `unix:` and there is no [policy](Self::policy).
    pub fn connect(mut self, address: impl Into<String>) -> Self {
        self.attach.host = Choice::Daemon(address.into());
        self
    }

    /// What to show a daemon at a `tls:` address.
    #[cfg(feature = "tls")]
    pub fn host_credentials(mut self, credentials: crate::HostCredentials) -> Self {
        self.attach.remote = self.attach.remote.credentials(credentials);
        self
    }

    /// Runs the vault as a library in this process, even where there is KVM.
    pub fn simulated(mut self) -> Self {
        self.attach.host = Choice::Simulated;
        self
    }

    /// Runs the vault on this host, which is taken to be in this process. Its software Secure
    /// Processor is believed only if it is [pinned](Self::pin_software_sp).
    pub fn host(mut self, host: Arc<dyn Host>) -> Self {
        self.attach.host = Choice::Given(host);
        self
    }

    /// What the guest's report must show, besides the image, this client's HOST_DATA, and that it
    /// can be neither debugged nor migrated. A host that says that it has
    /// [PAGE_SWAP_DISABLE](crate::Protection::is_page_swap_disabled) must also set that, unless the
    /// policy forbids it.
    ///
    /// With a policy, a software Secure Processor is believed only if it is
    /// [pinned](Self::pin_software_sp), even in this process.
    pub fn policy(mut self, policy: Policy) -> Self {
        self.attach.policy = Some(policy);
        self
    }

    /// Accepts a host whose firmware lacks this bulletin's fix, and so is open to its attack.
    ///
    /// Unlike a [`policy`](Self::policy), it does not change which software Secure Processor is believed.
    pub fn danger_waive(mut self, bulletin: Bulletin) -> Self {
        self.attach.waived.push(bulletin);
        self
    }

    /// Believes the software Secure Processor whose root certificate has this SHA-256, and no other.
    pub fn pin_software_sp(mut self, root_sha256: [u8; 32]) -> Self {
        self.attach.pinned_sp = Some(root_sha256);
        self
    }

    /// Where to find the chip's VCEK, and revocation lists. An SEV-SNP host in this process
    /// defaults to [`LocalVceks`](snp_verify::files::LocalVceks).
    pub fn vcek_source(mut self, source: impl VcekSource + 'static) -> Self {
        self.attach.vceks = Some(Arc::new(source));
        self
    }

    /// Adds a list to those of the [source](Self::vcek_source). If there are any, one must be current
    /// and from the chip's root, and none may revoke its chain.
    pub fn revocation_list(mut self, list: Crl) -> Self {
        self.attach.crls.push(list);
        self
    }

    /// Refuses any weaker platform.
    pub fn require(mut self, platform: Platform) -> Self {
        self.attach.required = Some(platform);
        self
    }

    /// Launches a guest, verifies its report, and only then shows it who the client is.
    pub fn start(self) -> Result<Vault, StartError> {
        leaving_no_trace(|| self.launch())
    }

    fn launch(self) -> Result<Vault, StartError> {
        let seed = sealed::derive(self.client.as_bytes(), Label::SoftwareSp, &[]);
        let program = Program {
            image: self.image,
            other_images: &self.earlier,
            payload: simulated_payload,
            sp_seed: Some(&seed),
        };
        let attached = self.attach.attach(Some(program)).map_err(StartError::of)?;
        let info = attached.host().info().map_err(Error::from)?;
        let launcher = Launcher { attached, info };
        let images = std::iter::once(&self.image).chain(&self.earlier);
        let mut recipes =
            Vec::from_iter(images.flat_map(|image| launcher.recipes(&self.client, image)));
        let current = launcher.launch(&recipes.remove(0))?;
        let earlier = recipes.into_iter().map(|recipe| Earlier {
            recipe,
            guest: Mutex::new(None),
        });
        Ok(Vault(Arc::new(Guests {
            current: Arc::new(current),
            earlier: earlier.collect(),
            launcher,
        })))
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("required", &self.attach.required)
            .finish_non_exhaustive()
    }
}
