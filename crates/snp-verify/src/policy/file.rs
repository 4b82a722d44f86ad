//! A policy written in TOML. Each key calls one method of the builder.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use snp_abi::policy::{GuestPolicy, PlatformInfo};
use snp_abi::report::{FirmwareVersion, SigningKey};
use snp_abi::tcb::{Product, Tcb};

use super::values::{Abi, Guid, OneOf, ReportData, Spelled, Text};
use crate::{Bulletin, Floor, InputError, Policy, Profile, files, show};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PolicyFile {
    profile: Option<Text<Profile>>,
    measurements: Option<OneOf<[u8; 48]>>,
    pcrs: Option<BTreeMap<String, String>>,
    host_data: Option<Text<[u8; 32]>>,
    report_data: Option<Text<ReportData>>,
    family_id: Option<Text<[u8; 16]>>,
    image_id: Option<Text<[u8; 16]>>,
    report_id: Option<Text<[u8; 32]>>,
    report_id_ma: Option<Text<[u8; 32]>>,
    chip_ids: Option<OneOf<[u8; 64]>>,
    id_keys: Option<OneOf<[u8; 48]>>,
    author_keys: Option<OneOf<[u8; 48]>>,
    cloud_providers: Option<OneOf<String>>,
    products: Option<OneOf<Product>>,
    signing_key: Option<Text<SigningKey>>,
    vmpl: Option<u32>,
    min_abi: Option<Text<Abi>>,
    min_guest_svn: Option<u32>,
    require_committed: Option<bool>,
    require_crl: Option<bool>,
    clock_skew_seconds: Option<u64>,
    guest_policy: Option<Flags<GuestPolicy>>,
    platform_info: Option<Flags<PlatformInfo>>,
    #[serde(default)]
    floor: Vec<FloorTable>,
    #[serde(default)]
    table_entry: Vec<EntryTable>,
    #[serde(default)]
    danger: DangerTable,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, bound = "T: Spelled")]
struct Flags<T> {
    #[serde(default = "Vec::new")]
    require: Vec<Text<T>>,
    #[serde(default = "Vec::new")]
    forbid: Vec<Text<T>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FloorTable {
    product: Text<Product>,
    model: Option<u8>,
    stepping: Option<u8>,
    tcb: Option<TcbTable>,
    launch_tcb: Option<TcbTable>,
    firmware: Option<Text<FirmwareVersion>>,
    mitigations: Option<u64>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct TcbTable {
    fmc: u8,
    bootloader: u8,
    tee: u8,
    snp: u8,
    microcode: u8,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct EntryTable {
    guid: Text<Guid>,
    sha256: Text<[u8; 32]>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct DangerTable {
    test_roots: Vec<Text<[u8; 32]>>,
    allow_guest_policy: Vec<Text<GuestPolicy>>,
    waive: Vec<Text<Bulletin>>,
    allow_newer_versions: bool,
    allow_any_guest: bool,
}

impl Policy {
    /// Reads a [policy file](Policy#policy-files).
    ///
    /// ```
    /// let policy = snp_verify::Policy::from_toml(
    ///     r#"
    ///     profile = "standard"
    ///     platform_info.forbid = ["SMT_EN"]
    ///
    ///     [[floor]]
    ///     product = "Genoa"
    ///     tcb = { snp = 27, microcode = 0x56 }
    ///     "#,
    /// )?;
    /// # Ok::<(), snp_verify::InputError>(())
    /// ```
    pub fn from_toml(bytes: impl AsRef<[u8]>) -> Result<Self, InputError> {
        let bytes = bytes.as_ref();
        InputError::limit("the size of a policy", bytes.len(), files::MAX_FILE_LEN)?;
        let text =
            kvsev_pem::text(bytes).ok_or_else(|| files::wrong_kind("a policy in TOML", bytes))?;
        let located = |error: toml::de::Error| {
            let before = error
                .span()
                .and_then(|span| text.get(..span.start))
                .unwrap_or_default();
            format!(
                "line {}: {}",
                before.split('\n').count(),
                show::printable(error.message())
            )
        };
        let parse = || {
            let document = toml::de::DeTable::parse(&text).map_err(located)?;
            if document.get_ref().is_empty() {
                return Err(
                    "it is empty; for the default policy, write profile = \"standard\"".into(),
                );
            }
            PolicyFile::deserialize(toml::Deserializer::from(document))
                .map_err(located)?
                .build()
        };
        parse().map_err(InputError::Policy)
    }
}

impl PolicyFile {
    fn build(self) -> Result<Policy, String> {
        let mut policy = Policy::from(self.profile.map(|name| name.0).unwrap_or_default());
        if policy.committed && self.require_committed == Some(false) {
            return Err(
                "require_committed = false cannot relax this profile; start from \"standard\""
                    .into(),
            );
        }
        if let Some(vmpl @ 4..) = self.vmpl {
            return Err(format!(
                "vmpl is {vmpl}, but privilege levels run from 0 to 3"
            ));
        }
        let floors = self
            .floor
            .into_iter()
            .map(FloorTable::build)
            .collect::<Result<Vec<_>, _>>()?;

        policy = apply(policy, all(self.measurements), Policy::allow_measurement);
        if self.pcrs.as_ref().is_some_and(BTreeMap::is_empty) {
            return Err("the table of PCRs is empty; to accept any, leave it out".into());
        }
        for (index, value) in self.pcrs.into_iter().flatten() {
            let pcr = files::pcr(&format!("{index}={value}"));
            let (index, value) = pcr.map_err(|error| format!("pcrs: {error}"))?;
            policy = policy.pcr(index, value);
        }
        policy = apply(policy, values(self.host_data), Policy::host_data);
        policy = apply(policy, values(self.report_data), |policy, data| {
            policy.report_data(data.0)
        });
        policy = apply(policy, values(self.family_id), Policy::family_id);
        policy = apply(policy, values(self.image_id), Policy::image_id);
        policy = apply(policy, values(self.report_id), Policy::report_id);
        policy = apply(policy, values(self.report_id_ma), Policy::report_id_ma);
        policy = apply(policy, all(self.chip_ids), Policy::allow_chip_id);
        policy = apply(policy, all(self.id_keys), Policy::allow_id_key);
        policy = apply(policy, all(self.author_keys), Policy::allow_author_key);
        policy = apply(
            policy,
            all(self.cloud_providers),
            Policy::allow_cloud_provider,
        );
        policy = apply(policy, self.products, |policy, products| {
            policy.only_products(&products.0)
        });
        policy = apply(policy, values(self.signing_key), Policy::signing_key);
        policy = apply(policy, self.vmpl, Policy::vmpl);
        policy = apply(policy, values(self.min_abi), |policy, abi| {
            policy.min_abi(abi.0, abi.1)
        });
        policy = apply(policy, self.min_guest_svn, Policy::min_guest_svn);
        policy = apply(
            policy,
            self.clock_skew_seconds.map(Duration::from_secs),
            Policy::clock_skew,
        );
        policy = apply(policy, floors, Policy::floor);
        policy = apply(policy, self.table_entry, |policy, entry| {
            policy.table_entry(entry.guid.0.0, entry.sha256.0)
        });
        if self.require_committed == Some(true) {
            policy = policy.require_committed();
        }
        if self.require_crl == Some(true) {
            policy = policy.require_crl();
        }

        // First, so that a flag that is both allowed and forbidden stays forbidden.
        policy = self.danger.weaken(policy);
        if let Some(Flags { require, forbid }) = self.guest_policy {
            policy = apply(policy, values(require), Policy::require_guest_policy);
            policy = apply(policy, values(forbid), Policy::forbid_guest_policy);
        }
        if let Some(Flags { require, forbid }) = self.platform_info {
            policy = apply(policy, values(require), Policy::require_platform_info);
            policy = apply(policy, values(forbid), Policy::forbid_platform_info);
        }
        Ok(policy)
    }
}

impl DangerTable {
    fn weaken(self, mut policy: Policy) -> Policy {
        policy = apply(policy, values(self.test_roots), |policy, root| {
            policy.danger().trust_test_root_sha256(root)
        });
        policy = apply(policy, values(self.allow_guest_policy), |policy, flag| {
            policy.danger().allow_guest_policy(flag)
        });
        policy = apply(policy, values(self.waive), |policy, bulletin| {
            policy.danger().waive(bulletin)
        });
        if self.allow_any_guest {
            policy = policy.danger().allow_any_guest();
        }
        if self.allow_newer_versions {
            policy.danger().allow_newer_versions()
        } else {
            policy
        }
    }
}

impl FloorTable {
    fn build(self) -> Result<Floor, String> {
        let product = self.product.0;
        let tcb = |table: Option<TcbTable>| table.map(|table| table.build(product)).transpose();
        let mut floor = Floor::new(product);
        floor = apply(floor, self.model, Floor::model);
        floor = apply(floor, self.stepping, Floor::stepping);
        floor = apply(floor, tcb(self.tcb)?, Floor::tcb);
        floor = apply(floor, tcb(self.launch_tcb)?, Floor::launch_tcb);
        floor = apply(floor, values(self.firmware), Floor::firmware);
        Ok(apply(floor, self.mitigations, Floor::mitigations))
    }
}

impl TcbTable {
    fn build(self, product: Product) -> Result<Tcb, String> {
        let tcb = Tcb::new()
            .with_fmc(self.fmc)
            .with_bootloader(self.bootloader)
            .with_tee(self.tee)
            .with_snp(self.snp)
            .with_microcode(self.microcode);
        match tcb.encode(product).decode(product) == tcb {
            true => Ok(tcb),
            false => Err(format!(
                "a floor for {product} sets fmc, which {product} does not have"
            )),
        }
    }
}

fn apply<B, T>(
    builder: B,
    values: impl IntoIterator<Item = T>,
    method: impl FnMut(B, T) -> B,
) -> B {
    values.into_iter().fold(builder, method)
}

fn values<T>(texts: impl IntoIterator<Item = Text<T>>) -> impl Iterator<Item = T> {
    texts.into_iter().map(|text| text.0)
}

fn all<T>(list: Option<OneOf<T>>) -> Vec<T> {
    list.map(|list| list.0).unwrap_or_default()
}
