//! An attested guest.

use std::sync::Arc;

use kvsev_vault_vm::block::BLOCKS;
use kvsev_vault_vm::message::Order;
use parking_lot::Mutex;
use snp_mailbox::SharedMemory;

use crate::session::Session;
use crate::{Error, Protection};

pub(crate) struct Guest {
    pub(crate) session: Mutex<Session>,
    /// The X25519 key in the guest's report.
    pub(crate) public: [u8; 32],
    /// `None` if the host is in another process.
    pub(crate) shared: Option<Arc<dyn SharedMemory>>,
    pub(crate) blocks: [Mutex<()>; BLOCKS],
    pub(crate) protection: Protection,
}

impl Guest {
    pub(crate) fn command(
        &self,
        order: Order,
        key: u64,
        argument: &[u8],
    ) -> Result<Vec<u8>, Error> {
        self.session.lock().command(order, key, argument)
    }
}
