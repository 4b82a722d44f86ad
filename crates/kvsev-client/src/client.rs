//! The calls of a [`Client`].

use std::fmt;
use std::sync::Arc;

use kvsev_receipt::Head;
use kvsev_tree::MAX_VALUE_LEN;
use kvsev_wire::attested::{MAX_KEY_LEN, Request};
use snp_verify::{Policy, VerifiedReport};
use tokio::sync::oneshot;

use crate::audit::Entry;
use crate::builder::Builder;
use crate::error::Error;
use crate::item::{Item, Lookup, Record};
use crate::session::{Answer, Client, stopped};

impl Client {
    /// Starts from what the server's own report must show, which includes its measurement.
    ///
    /// A server on Azure is refused unless the policy also names [PCRs](Policy::pcr).
    /// `kvsev verify --help` says which. Under an SVSM the policy must name the guest's VMPL.
    pub fn builder(server_policy: Policy) -> Builder {
        Builder::new(server_policy)
    }

    /// The value that `key` held at some moment during this call, as the Auth VM vouches.
    ///
    /// `None` is a miss, which a server under `-X` does not prove. [`lookup`](Self::lookup) tells which.
    pub async fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Vec<u8>>, Error> {
        Ok(self.get_item(key).await?.map(|item| item.value))
    }

    /// [`get`](Self::get), with the flags and the expiry. Expiry is judged by this machine's clock.
    pub async fn get_item(&self, key: impl AsRef<[u8]>) -> Result<Option<Item>, Error> {
        Ok(match self.lookup(key).await? {
            Lookup::Found(item) => Some(item),
            Lookup::ProvedMiss | Lookup::UnprovedMiss => None,
        })
    }

    /// [`get_item`](Self::get_item), which also says whether a miss is proved.
    pub async fn lookup(&self, key: impl AsRef<[u8]>) -> Result<Lookup, Error> {
        let key = checked(key.as_ref())?;
        let found = match self.ask(key, Request::Get { key }.encode()).await? {
            Some(answer) => answer.lookup(key),
            None => (!self.0.proves_misses).then_some(Lookup::UnprovedMiss),
        };
        found.ok_or_else(|| self.0.wrong_answer(key))
    }

    /// Sets `key` to `value`, and returns once the Auth VM has vouched for that.
    ///
    /// The proof shows that very value, so a later write to the same key cannot share its epoch,
    /// and costs a renewal of its own. It waits for its seal even under `--acknowledge queued`. The
    /// client does not know the server's limit on items, so it sends a value of up to 1 GiB before
    /// it hears the refusal.
    pub async fn set(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<(), Error> {
        self.set_item(key, &Item::new(value.as_ref())).await
    }

    /// [`set`](Self::set), with flags and an expiry. Dropping the future does not cancel the write.
    pub async fn set_item(&self, key: impl AsRef<[u8]>, item: &Item) -> Result<(), Error> {
        let key = checked(key.as_ref())?;
        if item.value.len() > MAX_VALUE_LEN {
            return Err(Error::BadInput("a value has at most 1 GiB".into()));
        }
        let request = Request::Set {
            key,
            value: &item.value,
            flags: item.flags,
            expires: item.expiry(),
        };
        let answer = self.ask(key, request.encode()).await?;
        let record = answer.as_ref().and_then(|answer| answer.value(0, key)?);
        match record.and_then(Record::decode) {
            Some(record) if record.holds(item) => Ok(()),
            _ => Err(self.0.wrong_answer(key)),
        }
    }

    /// Waits until the Auth VM has vouched for every answer so far, and returns its signed head.
    ///
    /// A client that [checks in the background](Builder::danger_check_in_background) must call this
    /// before the program ends: what is unverified by then is never verified.
    pub async fn verified(&self) -> Result<Head, Error> {
        let (caller, head) = oneshot::channel();
        self.0.hand_to_auditor(Entry::Waiting(caller)).await?;
        let head = head.await;
        self.0.standing.check()?;
        head.map_err(|_| stopped())
    }

    /// The id of the server's store.
    pub fn store_id(&self) -> [u8; 32] {
        self.0.store_id
    }

    /// The server's report. It says whether any hardware vouches for the server.
    ///
    /// The warnings of its [checklist](VerifiedReport::checklist) name the fixes that are missing
    /// or waived.
    pub fn server_report(&self) -> &VerifiedReport {
        &self.0.server_report
    }

    /// The report of the store's Auth VM, at the time of connecting.
    pub fn auth_vm_report(&self) -> &VerifiedReport {
        &self.0.auth_vm_report
    }

    /// The exchange is a task of its own, so that a dropped future leaves the connection whole.
    ///
    /// `None` is the server's word for a miss.
    async fn ask(&self, key: &[u8], request: Vec<u8>) -> Result<Option<Answer>, Error> {
        let (session, key) = (Arc::clone(&self.0), key.to_vec());
        let exchange = tokio::spawn(async move { session.exchange(&key, &request).await });
        exchange.await.map_err(|_| stopped())?
    }
}

fn checked(key: &[u8]) -> Result<&[u8], Error> {
    match key.len() {
        1..=MAX_KEY_LEN => Ok(key),
        len => Err(Error::BadInput(format!(
            "a key has 1 to {MAX_KEY_LEN} bytes, and this one has {len}"
        ))),
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("store_id", &hex::encode(self.0.store_id))
            .finish_non_exhaustive()
    }
}
