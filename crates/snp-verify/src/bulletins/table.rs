//! AMD's security bulletins, and the least firmware that has each fix.
//!
//! Every value is second-hand, from the sources beside it. AMD's own pages are at
//! `amd.com/en/resources/product-security/bulletin/amd-sb-NNNN.html`. To update the table, edit
//! [`ROWS`], set [`DATE`], and rewrite the table in `floors.md`, which a test compares.
//! A withdrawn bulletin keeps its row, without floors, since policies may waive it.

use snp_abi::tcb::Product::{self, Genoa, Milan, Turin};

use super::Fix;
use crate::Profile::{self, Standard, Strict};

/// When the values were last compared with their sources.
pub(super) const DATE: &str = "2026-12-31";

/// The columns: a product, and a CPUID model and stepping. Microcode levels compare only within one.
pub(super) const PARTS: [(Product, u8, u8); 7] = [
    (Milan, 0x01, 1), // Milan
    (Milan, 0x01, 2), // Milan-X
    (Genoa, 0x11, 1), // Genoa
    (Genoa, 0x11, 2), // Genoa-X
    (Genoa, 0xa0, 2), // Bergamo and Siena
    (Turin, 0x02, 1), // Turin
    (Turin, 0x11, 0), // Turin Dense
];

pub(super) struct Row {
    pub(super) number: u16,
    pub(super) subject: &'static str,
    pub(super) published: &'static str,
    /// The first profile that demands it: `Strict` while the fix is hardly deployed, or the values have one source.
    pub(super) profile: Profile,
    pub(super) fixes: [Fix; PARTS.len()],
}

/// No value is known. That does not show the part to be safe.
const NONE: Fix = Fix {
    snp: 0,
    microcode: 0,
    mitigations: 0,
};

const fn snp(snp: u8) -> Fix {
    Fix { snp, ..NONE }
}

const fn microcode(microcode: u8) -> Fix {
    NONE.microcode(microcode)
}

impl Fix {
    const fn microcode(self, microcode: u8) -> Self {
        Self { microcode, ..self }
    }

    const fn bit(self, bit: u8) -> Self {
        let mitigations = 1 << bit;
        Self {
            mitigations,
            ..self
        }
    }
}

/// It has no floor: the `alias-check` demands its fix.
pub(super) const BAD_RAM: u16 = 3015;

// The sources, of which all but CCF's and Google's are third parties:
//   AP   amiller/awesome-private-inference, verifiers/certs/amd_genoa_tcb_minimum.json
//   AT   automata-network/atakit, docs/amd-sev-snp-security-policy-spec.md
//   CCF  https://github.com/microsoft/CCF/issues/6812
//   GCP  Google Cloud's bulletin GCP-2025-007
//   MT   monkey-trading/engine, ops/runbooks/sev-snp-host.md
//   PI   ariofrio/pi-tee, docs/evidence/client/2026-11-22-amd-sev-snp-floors.md
//   TS   agentrust-io/trace-spec, tests/test_snp_collateral.py
//   VG   vault-genome/vaultgenome-core, docs/compliance/sev-snp-tcb-floors.md
#[rustfmt::skip]
pub(super) const ROWS: &[Row] = &[
    // VG
    Row { number: BAD_RAM, subject: "BadRAM", published: "2024-12-10", profile: Standard, fixes: [NONE; 7] },
    // TS, AT. All but Milan's and Genoa's values are inferred from those. The day is that of the first mention.
    Row { number: 3016, subject: "IOMMU writes", published: "2026-04-14", profile: Strict, fixes: [
        snp(0x1b).bit(2), snp(0x1b).bit(2),
        snp(0x1b).bit(2), snp(0x1b).bit(2), snp(0x1b).bit(2),
        NONE, NONE,
    ] },
    // CCF, GCP, VG, PI. The SNP levels of Genoa-X and Bergamo are inferred from Genoa's. The
    // microcode of Milan-X and Turin is that of AMD-SB-7033, on the same fault.
    Row { number: 3019, subject: "EntrySign", published: "2025-02-03", profile: Standard, fixes: [
        snp(0x18).microcode(0xdb), snp(0x18).microcode(0x44),
        snp(0x17).microcode(0x54), snp(0x17).microcode(0x4f), snp(0x17).microcode(0x19),
        microcode(0x47), NONE,
    ] },
    // VG, PI, AT
    Row { number: 3020, subject: "RMPocalypse", published: "2025-10-13", profile: Standard, fixes: [
        snp(0x1b).bit(1), snp(0x1b).bit(1),
        snp(0x1b).bit(1), snp(0x1b).bit(1), snp(0x1b).bit(1),
        snp(0x04).bit(0), snp(0x04).bit(0),
    ] },
    // VG, PI, AP, MT
    Row { number: 3027, subject: "StackWarp", published: "2026-01-15", profile: Standard, fixes: [
        microcode(0xde), microcode(0x47),
        microcode(0x56), microcode(0x51), microcode(0x1b),
        microcode(0x51), microcode(0x4e),
    ] },
    // AP, MT, which give one level for this bulletin and the next.
    Row { number: 3037, subject: "firmware faults", published: "2026-11-10", profile: Strict, fixes: [
        NONE, NONE,
        snp(0x1d), snp(0x1d), snp(0x1d),
        NONE, NONE,
    ] },
    Row { number: 3038, subject: "firmware faults", published: "2026-11-10", profile: Strict, fixes: [
        NONE, NONE,
        snp(0x1d), snp(0x1d), snp(0x1d),
        NONE, NONE,
    ] },
    // PI, AP, MT. The values of Milan-X and Turin Dense, and Bergamo's bit, are inferred.
    Row { number: 3059, subject: "Mior", published: "2026-11-10", profile: Strict, fixes: [
        snp(0x1f).bit(8), snp(0x1f).bit(8),
        snp(0x1e).bit(6), snp(0x1e).bit(6), snp(0x1e).bit(6),
        snp(0x08).bit(12), snp(0x08).bit(12),
    ] },
    // PI, AP, MT, and the record of CVE-2026-40671. AMD gives patch levels, of which these are the low bytes.
    Row { number: 3061, subject: "Skyfall", published: "2026-11-10", profile: Strict, fixes: [
        NONE, NONE,
        microcode(0x5b), microcode(0x5b), microcode(0x1f),
        microcode(0x76), microcode(0x67),
    ] },
];
