//! Stands in for the VMM where there is no KVM to build it on.

use std::sync::Arc;

use snp_mailbox::{Guest, HostError, Pool};
use soft_sp::SoftSp;

use crate::launch::Blueprint;
use crate::settings::Settings;
use crate::stats::Counters;
use crate::{KvmUnavailable, SnpLimits, SnpUnavailable};

pub(crate) enum Vmm {}

pub(crate) fn try_kvm() -> Result<(), KvmUnavailable> {
    Err(KvmUnavailable::WrongPlatform)
}

pub(crate) fn try_snp() -> Result<SnpLimits, SnpUnavailable> {
    Err(SnpUnavailable::Absent)
}

impl Vmm {
    pub(crate) fn snp(_: Settings, _: Arc<Counters>) -> Result<Self, SnpUnavailable> {
        Err(SnpUnavailable::Absent)
    }

    pub(crate) fn plain(_: SoftSp, _: Settings, _: Arc<Counters>) -> Result<Self, KvmUnavailable> {
        Err(KvmUnavailable::WrongPlatform)
    }

    pub(crate) fn snp_limits(&self) -> SnpLimits {
        match *self {}
    }

    pub(crate) fn launch(&self, _: &Blueprint) -> Result<Box<dyn Guest>, HostError> {
        match *self {}
    }

    pub(crate) fn pool(&self, _: Blueprint) -> Result<Box<dyn Pool>, HostError> {
        match *self {}
    }
}
