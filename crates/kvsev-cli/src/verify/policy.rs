//! The flags that say what a report must show, for every command that judges one.

use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::bail;
use snp_verify::{Bulletin, Policy, Profile, files};

#[derive(clap::Args)]
pub(crate) struct PolicyArgs {
    /// baseline, standard or strict
    #[arg(long, default_value_t)]
    profile: Profile,
    /// A policy in TOML, which names its own profile
    #[arg(long, value_name = "FILE", conflicts_with = "profile")]
    policy: Option<PathBuf>,
    /// Demand this launch digest, on top of the policy
    #[arg(long, value_name = "HEX", value_parser = files::hex::<48>)]
    measurement: Option<[u8; 48]>,
    #[command(flatten)]
    waivers: Waivers,
    /// Also accept evidence under this root, such as a software SP's. No hardware vouches for it
    #[arg(long, value_name = "FILE")]
    danger_test_root: Option<PathBuf>,
    /// The same, given the SHA-256 of a root that the evidence includes
    #[arg(long, value_name = "HEX", value_parser = files::hex::<32>)]
    danger_test_root_sha256: Vec<[u8; 32]>,
}

#[derive(clap::Args)]
pub(crate) struct Waivers {
    /// Accept firmware that is open to this one bulletin's attack
    ///
    /// It may be repeated. AMD-SB-3015, which is BadRAM, lifts the alias check.
    #[arg(long, value_name = "AMD-SB-NNNN")]
    danger_waive: Vec<Bulletin>,
}

impl Waivers {
    pub(crate) fn bulletins(&self) -> impl Iterator<Item = Bulletin> {
        self.danger_waive.iter().copied()
    }

    pub(crate) fn apply(&self, policy: Policy) -> Policy {
        (self.bulletins()).fold(policy, |policy, it| policy.danger().waive(it))
    }
}

/// Only a day that the user names lifts later floors. The clock may be a hostile host's.
pub(crate) fn as_of(policy: Policy, at: Option<SystemTime>) -> Policy {
    match at {
        Some(day) => policy.danger().bulletins_as_of(day),
        None => policy,
    }
}

/// For a guest that may run anything, as an Auth VM may not.
#[derive(clap::Args)]
pub(crate) struct GuestPolicyArgs {
    #[command(flatten)]
    policy: PolicyArgs,
    /// Demand a TPM's quote in which this SHA-256 PCR has this value. In a cloud, PCRs name the tenant's software
    #[arg(long, value_name = "N=HEX", value_parser = files::pcr)]
    pcr: Vec<(u8, [u8; 32])>,
    /// Do without a measurement. Any program on any genuine machine then passes
    ///
    /// One that the policy file names is still demanded.
    #[arg(long, conflicts_with = "measurement")]
    danger_any_guest: bool,
}

impl GuestPolicyArgs {
    pub(crate) fn waivers(&self) -> &Waivers {
        &self.policy.waivers
    }

    pub(crate) fn load(&self) -> anyhow::Result<Policy> {
        let demand = |policy: Policy, &(index, value)| policy.pcr(index, value);
        let policy = self.pcr.iter().fold(self.policy.load()?, demand);
        Ok(match self.danger_any_guest {
            true => policy.danger().allow_any_guest(),
            false => policy,
        })
    }
}

impl PolicyArgs {
    pub(crate) fn load(&self) -> anyhow::Result<Policy> {
        let policy = match &self.policy {
            Some(path) => files::read(path, |bytes| Policy::from_toml(bytes))?,
            None => self.profile.into(),
        };
        let (policy, demanded) = (self.waivers.apply(policy), self.measurement.into_iter());
        self.with_test_roots(demanded.fold(policy, Policy::measurement))
    }

    fn with_test_roots(&self, mut policy: Policy) -> anyhow::Result<Policy> {
        for pin in &self.danger_test_root_sha256 {
            policy = policy.danger().trust_test_root_sha256(*pin);
        }
        let Some(path) = &self.danger_test_root else {
            return Ok(policy);
        };
        match files::read(path, files::certificates)?.as_slice() {
            [root] => Ok(policy.danger().trust_test_root(root)),
            several => bail!(
                "{path:?} holds {} certificates; give the test root alone",
                several.len()
            ),
        }
    }
}
