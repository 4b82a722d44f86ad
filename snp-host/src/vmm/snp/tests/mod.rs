//! The real launch code, and the real images, against the [model](super::model).

mod kernels;
mod kvm_endings;
mod kvm_guests;
mod launch;
#[path = "../../../../tests/host/line.rs"]
mod line;

use std::sync::Arc;

use snp_mailbox::{HostError, LaunchSpec};

use super::Snp;
use crate::SnpHost;
use crate::settings::Settings;
use crate::vmm::{Backend, Vmm};

const EXERCISER: &[u8] = include_bytes!("../../../../tests/host/exerciser.img");

fn spec(image: &[u8]) -> LaunchSpec {
    LaunchSpec::new(image.to_vec())
        .with_host_data([7; 32])
        .with_parameters(b"hello")
}

fn host_on(snp: Snp, settings: Settings) -> SnpHost {
    let counters = Arc::default();
    let vmm = Vmm::new(Backend::Snp(snp), settings, Arc::clone(&counters));
    SnpHost::on(vmm.unwrap(), counters)
}

#[track_caller]
fn assert_fails<T>(outcome: Result<T, HostError>, cause: &str) {
    let message = outcome.err().expect("it should have failed").to_string();
    assert!(message.contains(cause), "expected {cause:?} in {message:?}");
}
