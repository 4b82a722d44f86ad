//! What the store can show to someone who does not trust its process.

use kvsev_core::read::Keys;
use kvsev_receipt::{Receipt, SignedHead};

use super::Store;
use crate::error::{BadInput, Error, Finding, check_key};
use crate::pending::Pending;

type Nonce = [u8; 32];
type Since = Option<u64>;
type PendingReceipt = Pending<Result<Receipt, Error>>;

impl Store {
    /// Shows anyone, offline, what `key` holds now. `kvsev-receipt` and `kvsev verify-receipt` check it.
    ///
    /// The one who will check it draws `nonce`, and so knows that the receipt is not an old one. It
    /// carries the last 256 heads. Requests that wait together share one signature, and reads are served between
    /// any two signatures. The store checks each receipt before it returns it, so damage gives an error.
    ///
    /// The checker needs the [store's id](crate::Head::store_id) from you, and without SEV-SNP the
    /// [`software_sp_pin`](Self::software_sp_pin).
    ///
    /// The proof that a key is absent shows the two keys around it, and their short values. So such
    /// a receipt is refused, unless the store was built with
    /// [`danger_reveal_neighbours_in_receipts`](crate::Builder::danger_reveal_neighbours_in_receipts).
    ///
    /// ```
    /// # let store = kvsev::Store::simulated()?;
    /// # let nonce = [7; 32];
    /// store.insert("motd", "hello")?;
    /// let receipt = store.receipt("motd", nonce)?;
    ///
    /// // Without SEV-SNP, the checker must be told to believe this software Secure Processor.
    /// let pin = store.software_sp_pin().unwrap();
    /// let policy = kvsev::Policy::standard().danger().trust_test_root_sha256(pin);
    /// let checker = kvsev::Checker::new(store.head()?.store_id()).policy(policy);
    /// let verified = checker.check(&receipt, b"motd", &nonce, std::time::SystemTime::now())?;
    /// assert_eq!(verified.value(), Some(&b"hello"[..]));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn receipt(&self, key: impl AsRef<[u8]>, nonce: [u8; 32]) -> Result<Receipt, Error> {
        self.await_receipt(key.as_ref(), nonce, None)
    }

    /// A [`receipt`](Self::receipt) for someone who remembers the head of `epoch`.
    ///
    /// It carries exactly the heads from that one on, or none if the store no longer has them all. A store keeps the
    /// last 32,768.
    pub fn receipt_since(
        &self,
        key: impl AsRef<[u8]>,
        nonce: [u8; 32],
        epoch: u64,
    ) -> Result<Receipt, Error> {
        self.await_receipt(key.as_ref(), nonce, Some(epoch))
    }

    /// [`receipt`](Self::receipt) as a future.
    pub fn receipt_async(
        &self,
        key: impl AsRef<[u8]>,
        nonce: [u8; 32],
    ) -> Pending<Result<Receipt, Error>> {
        self.pending_receipt(key.as_ref(), nonce, None)
    }

    /// [`receipt_since`](Self::receipt_since) as a future.
    pub fn receipt_since_async(
        &self,
        key: impl AsRef<[u8]>,
        nonce: [u8; 32],
        epoch: u64,
    ) -> Pending<Result<Receipt, Error>> {
        self.pending_receipt(key.as_ref(), nonce, Some(epoch))
    }

    /// The part of [`receipt_since`](Self::receipt_since) that is not about any key.
    ///
    /// It vouches for the heads from `epoch` on, and so for the proofs that were made under them.
    pub fn signed_head_async(
        &self,
        nonce: [u8; 32],
        epoch: u64,
    ) -> Pending<Result<SignedHead, Error>> {
        let store = self.clone();
        Pending::new(async move {
            store.until_earlier_writes(None).await?;
            let signed = store.reader().signed(&nonce, None, Some(epoch)).await;
            let signed = signed.and_then(|(parts, _)| {
                let damage = |_| Finding::Receipt.into();
                SignedHead::from_parts(parts, &nonce).map_err(damage)
            });
            store.0.alarm.watch(signed)
        })
    }

    /// The SHA-256 of the root certificate of the software Secure Processor behind this store.
    ///
    /// Whoever checks its receipts must name that root, since no hardware vouches for them. On
    /// SEV-SNP there is none. It changes if the store [recovers](Self::recover) on a new one.
    pub fn software_sp_pin(&self) -> Option<[u8; 32]> {
        self.reader().version().attested.software_sp_pin
    }

    fn await_receipt(&self, key: &[u8], nonce: Nonce, since: Since) -> Result<Receipt, Error> {
        let issue = || pollster::block_on(self.issue(key, nonce, since));
        self.after_earlier_writes(Some(&[key]), issue)
    }

    fn pending_receipt(&self, key: &[u8], nonce: Nonce, since: Since) -> PendingReceipt {
        let (store, key) = (
            self.clone(),
            check_key(key).map(|()| Keys::new([key.into()])),
        );
        Pending::new(async move {
            let key = key?;
            let issued = async {
                store.until_earlier_writes(Some(key.checked()?)).await?;
                store.issue(&key.checked()?[0], nonce, since).await
            };
            store.0.alarm.watch(issued.await)
        })
    }

    async fn issue(&self, key: &[u8], nonce: Nonce, since: Since) -> Result<Receipt, Error> {
        let (parts, proof) = self.reader().signed(&nonce, Some(key), since).await?;
        let issued =
            proof.and_then(|proof| Receipt::from_parts(parts, nonce, key.to_vec(), proof).ok());
        let (receipt, is_absent) = issued.ok_or_else(|| Finding::Receipt.at(Some(key)))?;
        match is_absent && !self.0.conduct.gives_receipts_of_absence {
            true => Err(BadInput::AbsenceNotAllowed.into()),
            false => Ok(receipt),
        }
    }
}
